"""Where this process stands in a job that ``torchrun`` or ``srun`` started. Imports no torch."""

import os


def _launcher_variables() -> tuple[str, str] | None:
    """The names of the variables that hold this process's rank and the job's size."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return "RANK", "WORLD_SIZE"
    # A batch script has SLURM_NTASKS too, but only the tasks of srun belong to a step.
    if "SLURM_PROCID" in os.environ and "SLURM_STEP_NUM_TASKS" in os.environ:
        return "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"
    return None


def launched_processes() -> int:
    """How many copies of this program a launcher started: 1 without a launcher."""
    names = _launcher_variables()
    return int(os.environ[names[1]]) if names else 1


def is_main_process() -> bool:
    """Whether this is global rank 0, the one process that should print and write files."""
    names = _launcher_variables()
    return names is None or int(os.environ[names[0]]) == 0
