"""Speed, memory and quality of the backends, as Markdown tables.

    python benchmarks/training.py cora         every GNN's time, accuracy and set size
    python benchmarks/training.py physics      time and peak memory

Name models after either to choose some.
Times are CPU seconds on one thread, so that other work on the machine matters less. Peak memory
comes from a fresh process each, and needs Linux or macOS.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn import GCNConv

from faircover import ConformalPredictor, NodeData, Split, TrainingData, TrainingSettings, resolve

# Mean set sizes on Cora in Table 2 of Wu, Zhou, Kang and Zhou (2025), which uses fixed APS.
PUBLISHED_SIZES = {
    "gcn": 3.59,
    "graphsage": 4.68,
    "gat": 3.34,
    "fairwalk": 4.08,
    "crosswalk": 3.89,
    "uge": 3.92,
    "gear": 3.45,
    "nifty": 5.22,
    "fairvgnn": 4.85,
    "bemap": 4.15,
}
SPLITS = 20

Training = Callable[[TrainingData, int], Tensor]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)


def train_backend(name: str, data: TrainingData, seed: int) -> Tensor:
    settings = TrainingSettings(seed=seed, accelerator="cpu")
    probabilities: Tensor = resolve("backend", name).fit_predict(data, settings)
    return probabilities


def train_textbook(data: TrainingData, seed: int) -> Tensor:
    """The same network and optimiser, with dropout on dense features and no validation."""
    torch.manual_seed(seed)
    x = data.x.to_dense()
    first, second = GCNConv(x.shape[1], 64), GCNConv(64, data.num_classes)
    parameters = [*first.parameters(), *second.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=0.01, weight_decay=5e-4)

    def logits(training: bool) -> Any:
        hidden = first(functional.dropout(x, 0.5, training), data.edge_index).relu()
        return second(functional.dropout(hidden, 0.5, training), data.edge_index)

    for _ in range(200):
        optimizer.zero_grad()
        functional.cross_entropy(logits(True)[data.train], data.labels[data.train]).backward()
        optimizer.step()
    probabilities: Tensor = logits(False).detach().double().softmax(dim=1)
    return probabilities


def measure(train: Training, data: NodeData, seeds: int) -> list[float]:
    """Seconds, accuracy, coverage and set size under randomised APS, as means over the seeds."""
    results = []
    for seed in range(seeds):
        split = Split.random(data.labels, seed)
        visible = TrainingData.from_split(data, split)
        start = time.process_time()
        probabilities = train(visible, seed)[split.pool]
        seconds, labels = time.process_time() - start, data.labels[split.pool]
        accuracy = float((probabilities.argmax(dim=1) == labels).double().mean())
        for draw in range(SPLITS):
            order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(draw))
            calibration, test = order.chunk(2)
            predictor = ConformalPredictor(0.1, "aps", seed=draw)
            predictor.calibrate(probabilities[calibration], labels[calibration])
            sets = predictor.predict(probabilities[test]).double()
            coverage = float(sets.gather(1, labels[test, None]).mean())
            results.append((seconds, accuracy, coverage, float(sets.sum(dim=1).mean())))
    return [statistics.fmean(column) for column in zip(*results, strict=True)]


def load_cora() -> NodeData:
    data: NodeData = resolve("dataset", "cora").load()
    measure(partial(train_backend, "gcn:epochs=1"), data, 1)  # imports are not training
    return data


def run_command(*arguments: str) -> tuple[dict[str, Any], float, float]:
    """The report of ``faircover run``, its CPU seconds, and its peak memory in GB."""
    command = [sys.executable, "-c", "from faircover.cli import main; main()", "run", *arguments]
    with subprocess.Popen(
        [*command, "--accelerator=cpu", "--json"],
        stdout=subprocess.PIPE,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
    ) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"faircover run {' '.join(arguments)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return json.loads(output), usage.ru_utime + usage.ru_stime, peak


def cora(options: argparse.Namespace) -> None:
    data = load_cora()
    gcn = measure(partial(train_backend, "gcn"), data, options.seeds)

    def row(name: str) -> list[str]:
        train = partial(train_backend, name)
        seconds, accuracy, coverage, size = (
            gcn if name == "gcn" else measure(train, data, options.seeds)
        )
        published = PUBLISHED_SIZES.get(name)
        against = f"{size / published - 1:+.0%}" if published else ""
        times = [f"{seconds:.1f}", f"{seconds / gcn[0]:.1f}×"]
        return [name, *times, f"{accuracy:.3f}", f"{coverage:.3f}", f"{size:.2f}", against]

    header = ["model", "seconds", "against GCN", "accuracy", "coverage", "set size"]
    print_table([*header, "against published"], map(row, options.models))


def physics(options: argparse.Namespace) -> None:
    def row(name: str) -> list[str]:
        report, seconds, peak = run_command("--dataset=physics", f"--model={name}")
        return [name, f"{seconds:.0f}", f"{peak:.2f}", f"{report['accuracy']:.3f}"]

    print_table(["model", "seconds, whole run", "peak GB", "accuracy"], map(row, options.models))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    subparsers, commands = parser.add_subparsers(required=True), {}
    for action in (cora, physics):
        commands[action] = subparsers.add_parser(action.__name__)
        commands[action].set_defaults(action=action)
    commands[cora].add_argument("--seeds", type=int, default=1)
    commands[cora].add_argument("models", nargs="*", default=[*PUBLISHED_SIZES, "fairgnn"])
    commands[physics].add_argument("models", nargs="*", default=list(PUBLISHED_SIZES))
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.action(options)


if __name__ == "__main__":
    main()
