"""Diffused adaptive prediction sets (Zargarbashi, Antonelli and Bojchevski 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from faircover.plugin_api import Rows, require
from faircover.plugins.scores.aps import APS
from faircover.plugins.scores.shared.nonempty import NonemptyOption


@dataclass(kw_only=True)
class DAPS(NonemptyOption):
    """A node's APS, mixed by ``weight`` with its neighbours' mean. Isolated nodes keep theirs."""

    randomized: bool = True
    weight: float = 0.5

    needs_graph = True

    def __post_init__(self) -> None:
        require(0 <= self.weight <= 1, f"weight must be between 0 and 1, got {self.weight}")

    def __call__(self, rows: Rows) -> Tensor:
        assert rows.graph is not None
        aps = APS(randomized=self.randomized)
        # Only the picked rows have ids, so neighbours draw from their probabilities.
        everyone = aps(Rows(rows.graph.probabilities, rows.classes, rows.seed))
        source, target = rows.graph.undirected_edges
        total = torch.zeros_like(everyone).index_add_(0, target, everyone[source])[rows.nodes]
        degree = target.bincount(minlength=len(everyone))[rows.nodes, None]
        own = aps(rows)
        mixed = (1 - self.weight) * own + self.weight * total / degree.clamp(min=1)
        return self.keep_top(torch.where(degree > 0, mixed, own), rows.probabilities)
