"""Saves a model on a random 60% of a real graph's nodes, and measures its sets on the rest.

python benchmarks/serving.py [DATASET:MODEL ...]
"""

import sys
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch_geometric.data import Data

from faircover import TrainingSettings, load_model, resolve, run

CASES = ("cora:gcn", "citeseer:gcn", "pubmed:gcn", "german:graphsage", "bail:gcn", "nba:gcn")
ARRIVALS = 10
EARLY_SHARE = 0.6


def one_arrival(graph: Data, model: str, seed: int) -> list[float]:
    """The new nodes' coverage, size and empty share; and their coverage by the saved thresholds."""
    grown = graph.subgraph(
        torch.randperm(graph.num_nodes, generator=torch.Generator().manual_seed(seed))
    )
    early = torch.arange(grown.num_nodes) < EARLY_SHARE * grown.num_nodes
    with TemporaryDirectory() as folder:
        settings = TrainingSettings(seed=seed)
        terms = {"groups": "s", "score": "aps", "splits": 1, "settings": settings}
        run(grown.subgraph(early), model, save=folder, **terms)
        saved = load_model(folder)
    new, unlabelled = ~early & (grown.y >= 0), Data(grown.x, grown.edge_index, s=grown.s)
    sets, stale = (saved.predict(unlabelled, new, thresholds=t) for t in ("rescored", "saved"))
    coverage, before = (s.gather(1, grown.y[new, None]).double().mean() for s in (sets, stale))
    sizes = sets.sum(dim=1).double()
    return [
        float(figure) for figure in (coverage, sizes.mean(), (sizes == 0).double().mean(), before)
    ]


def main() -> None:
    print(f"Means of {ARRIVALS} random orders of arrival, ± their standard error.\n")
    print("| graph | model | coverage | set size | empty | coverage by the saved thresholds |")
    print("|---|---|--:|--:|--:|--:|")
    for case in sys.argv[1:] or CASES:
        name, model = case.split(":", 1)
        data = resolve("dataset", name).load()
        graph = Data(data.x.to_dense(), data.edge_index, y=data.labels, s=data.groups.codes)
        found = np.array([one_arrival(graph, model, seed) for seed in range(ARRIVALS)])
        mean, error = found.mean(axis=0), found.std(axis=0, ddof=1) / ARRIVALS**0.5
        print(
            f"| `{name}` | `{model}` | {mean[0]:.3f} ± {error[0]:.3f} | {mean[1]:.2f} | "
            f"{mean[2]:.1%} | {mean[3]:.3f} ± {error[3]:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
