"""Two CPU processes on the loopback interface, under each of the three launchers."""

import inspect
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from biased_graph import CPU, NEURAL, biased_graph

from faircover.core.errors import InputError
from faircover.plugins.backends.boosted_trees import BoostedTrees
from faircover.plugins.backends.plain import GCN
from faircover.plugins.backends.ranks import is_main_process, launched_processes

WORKER = str(Path(__file__).with_name("ddp_worker.py"))


@pytest.fixture
def loopback(monkeypatch):
    """Points the processes at a free local port, which it returns."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", port)
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(inspect.getfile(biased_graph)), os.pathsep)
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return port


def assert_ranks_agree(folder, names):
    main, other = (torch.load(folder / f"{rank}.pt") for rank in ("main", "other"))
    assert list(main) == names
    for name in names:
        # Equal weights from different batches: the gradients were shared.
        assert not torch.equal(main[name]["first_seeds"], other[name]["first_seeds"]), name
        assert torch.equal(main[name]["weights"], other[name]["weights"]), name
        assert torch.equal(main[name]["probabilities"], other[name]["probabilities"]), name
    assert not torch.isin(main["gcn"]["first_seeds"], other["gcn"]["first_seeds"]).any()


def test_torchrun_shards_every_neural_backend(loopback, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={loopback}"]
    result = subprocess.run(
        [*launcher, WORKER, str(tmp_path), "2", "1", *NEURAL, "module"],
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert_ranks_agree(tmp_path, [*NEURAL, "module"])


def test_two_nodes_with_the_variables_of_srun(loopback, tmp_path):
    job = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_NAME": "test"}
    job |= {"SLURM_NNODES": "2", "SLURM_NTASKS_PER_NODE": "1"}
    tasks = [
        subprocess.Popen(
            [sys.executable, WORKER, str(tmp_path), "1", "2", "gcn"],
            env={**os.environ, **job, "SLURM_PROCID": n, "SLURM_NODEID": n, "SLURM_LOCALID": "0"},
        )
        for n in "01"
    ]
    try:
        assert [task.wait(timeout=400) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()
    assert_ranks_agree(tmp_path, ["gcn"])


def test_spawning_returns_the_trained_weights_and_relays_progress(loopback, biased, capfd):
    updates = []
    settings = replace(CPU, devices=2, fan_out=-1, progress=lambda *update: updates.append(update))
    model = GCN(dropout=0.0, epochs=20)
    sharded = model.fit_predict(biased.data, settings)
    assert tuple(capfd.readouterr()) == ("", "")
    assert updates == [("Training GCN", step, 20) for step in range(21)]
    # Two halves of the training nodes average to the gradient of them all.
    torch.testing.assert_close(sharded, model.fit_predict(biased.data, CPU), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("variables", "processes", "is_main"),
    [
        ({}, 1, True),
        ({"RANK": "0", "WORLD_SIZE": "4"}, 4, True),
        ({"RANK": "2", "LOCAL_RANK": "0", "WORLD_SIZE": "4"}, 4, False),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, 2, False),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, 1, True),
        (
            {"RANK": "1", "WORLD_SIZE": "2", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"},
            2,
            False,
        ),
    ],
)
def test_reading_the_launcher(monkeypatch, variables, processes, is_main):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (launched_processes(), is_main_process()) == (processes, is_main)


@pytest.mark.parametrize(
    ("backend", "change", "message"),
    [
        (BoostedTrees, {"devices": 2}, "cannot be sharded"),
        (GCN, {"num_nodes": 2}, "torchrun or srun"),
        (GCN, {"accelerator": "abacus"}, "accelerator=abacus"),
        (GCN, {"accelerator": "cuda", "devices": 1000}, "accelerator=cuda"),
        (GCN, {"precision": "bf16-true"}, "precision must be one of"),
    ],
)
def test_impossible_settings_are_refused_before_training(biased, backend, change, message):
    settings = replace(CPU, progress=lambda *update: pytest.fail("it trained"), **change)
    with pytest.raises(InputError, match=message):
        backend().fit_predict(biased.data, settings)


def test_a_launcher_of_the_wrong_size_is_refused(biased, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(InputError, match="started 4 processes"):
        GCN().fit_predict(biased.data, replace(CPU, devices=2))
