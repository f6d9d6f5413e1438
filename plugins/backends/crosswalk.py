"""CrossWalk (Khajehnejad et al., 2022)."""

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import softmax

from faircover.plugin_api import TrainingGraph, WalkEmbedding, require, require_at_least
from faircover.plugins.backends.layers.sparse import SparseMatrix


def proximity(graph: TrainingGraph, steps: int) -> Tensor:
    """0.001 plus the expected share of a uniform walk's first steps that leave a node's group."""
    edges = graph.edges
    uniform_step = SparseMatrix(edges, 1 / edges.counts[edges.rows].double())
    own = functional.one_hot(graph.groups, graph.num_groups).double()
    landing, outside = own, torch.zeros(graph.num_nodes, dtype=torch.float64)
    for _ in range(steps):
        landing = uniform_step @ landing
        outside += (landing * (1 - own)).sum(dim=1)
    return 0.001 + outside / steps


class CrossWalk(WalkEmbedding):
    """The walker changes group with chance ``crossing``, and drifts towards the groups' borders.

    Within a group it prefers a neighbour by that neighbour's proximity to other groups, taken
    over ``proximity_steps`` steps and raised to ``power``.
    """

    target_gap = "parity_gap"

    def __init__(
        self,
        crossing: float = 0.5,
        power: float = 2.0,
        proximity_steps: int = 5,
        width: int = 128,
        walk_length: int = 20,
        context: int = 10,
        walks: int = 5,
        epochs: int = 10,
        lr: float = 0.01,
    ) -> None:
        super().__init__(width, walk_length, context, walks, epochs, lr)
        require(0 < crossing < 1, f"crossing must be between 0 and 1, got {crossing}")
        require_at_least(0, power=power)
        require_at_least(1, proximity_steps=proximity_steps)
        self.crossing, self.power, self.proximity_steps = crossing, power, proximity_steps

    def transitions(self, graph: TrainingGraph) -> Tensor:
        here, there, groups = graph.edges.rows, graph.edges.columns, graph.groups
        present = (graph.neighbour_counts() > 0).double()
        has_own = present.gather(1, groups[:, None])[:, 0]
        other_groups = present.sum(dim=1) - has_own
        own_mass = 1 - self.crossing * other_groups.clamp(max=1)
        other_mass = (1 - own_mass * has_own) / other_groups.clamp(min=1)
        mass = torch.where(groups[here] == groups[there], own_mass[here], other_mass[here])
        appeal = self.power * proximity(graph, self.proximity_steps).log()
        cells = here * graph.num_groups + groups[there]
        within_group: Tensor = softmax(appeal[there], cells)
        return mass * within_group
