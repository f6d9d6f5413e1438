"""Runs the command line with the lowest versions that pyproject.toml allows.

    .venv/bin/python .ci/floors.py                 the light dependencies, as CI does
    .venv/bin/python .ci/floors.py --all           every dependency, and the tests too
    .venv/bin/python .ci/floors.py --all --keep torch

The environment is a temporary one, which borrows all other packages from the one that runs this.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
HEAVY = {"matplotlib", "numpy", "polars", "scikit-learn", "scipy", "pytorch-lightning"}
HEAVY |= {"torch", "torch-geometric", "torchmetrics"}
ROWS = "rows.csv --label y --group sex"
COMMANDS = [
    "--help",
    *(f"{name} --help" for name in ("run", "compare", "study")),
    "plugins",
    f"calibrate {ROWS} --strategy per_group --out p.json",
    "predict p.json new.csv --out sets.csv",
    "audit sets.csv --label y --group sex --html audit.html",
    "monitor new.csv --predictor p.json --label y --period month --state state.json",
    *(f"export p.json --format sql --dialect {name}" for name in ("mysql", "postgres", "spark")),
]


def floors(kept: set[str]) -> list[str]:
    pairs = (requirement.split(">=") for requirement in PROJECT["dependencies"])
    return [f"{name}=={floor}" for name, floor in pairs if name not in kept]


def use_the_command_line(pins: list[str]) -> None:
    """In one process, since importing torch takes longer than all the commands."""
    import random
    from contextlib import redirect_stdout
    from importlib.metadata import version

    from packaging.version import Version

    from faircover.cli import main

    for name, floor in (pin.split("==") for pin in pins):
        assert Version(Version(version(name)).public) == Version(floor), (name, version(name))
    draw = random.Random(0).random
    for name in ("rows.csv", "new.csv"):
        rows = (f"{(p := draw())},{int(draw() < p)},{'fm'[k % 2]},2026-01" for k in range(600))
        Path(name).write_text("\n".join(["p_1,y,sex,month", *rows]))
    for command, wanted in {**dict.fromkeys(COMMANDS, 0), "export p.json --format xml": 2}.items():
        sys.argv = ["faircover", *command.split()]
        status = None
        try:
            with open("out.txt", "w", encoding="utf-8") as out, redirect_stdout(out):
                main()
        except SystemExit as stop:
            status = stop.code
        assert status == wanted, f"faircover {command}: exit status {status}"
    print(f"The command line works with {' '.join(pins)}")


def check(everything: bool, kept: set[str]) -> None:
    pins = floors(kept if everything else kept | HEAVY)
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)
        python = f"{folder}/bin/python"
        own = sysconfig.get_path("purelib", vars={"base": folder})
        borrow = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        Path(own, "borrowed.pth").write_text(borrow)
        install = ["-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]
        # Named, so that pip also lowers those that need more than a floor.
        tools = [own for own in PROJECT["optional-dependencies"]["test"] if "faircover" not in own]
        subprocess.run([python, *install, *pins, *tools * everything], check=True)
        subprocess.run([python, __file__, "--installed", *pins], check=True, cwd=folder)
        if everything:
            # A borrowed package's metadata may name a plugin that its floor lacks.
            pytest = [python, "-m", "pytest", "--disable-plugin-autoload", "-p", "xdist", "-q"]
            tests = ["-n", "auto", *os.environ.get("TESTS", "").split()]
            subprocess.run([*pytest, *tests], check=True, cwd=CHECKOUT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--keep", nargs="+", default=[], help="leave these as they are")
    parser.add_argument("--installed", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.installed:
        use_the_command_line(arguments.installed)
    else:
        check(arguments.all, set(arguments.keep))
