"""GEAR: graph counterfactual fairness (Ma et al., 2022)."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from faircover.core.registry.ranges import require_rate, require_share
from faircover.plugin_api import (
    Batch,
    NodeClassifier,
    TrainingGraph,
    TrainingSettings,
    cross_entropy,
    fit_phase,
    require,
    require_at_least,
)
from faircover.plugins.backends.gear.generator import Decoder, Generator
from faircover.plugins.backends.layers.sparse import Pattern
from faircover.plugins.backends.parts.group_aware import GroupAwareEncoder
from faircover.plugins.backends.parts.links import one_direction
from faircover.plugins.backends.parts.spectral import SpectralLinear

MAX_GROUPS = 64  # each group costs a copy of the edges, and a forward pass in every step


def non_edges(edges: Pattern) -> Pattern:
    """About as many distinct unlinked pairs as there are undirected edges, in one direction."""
    nodes = edges.height
    low, high = torch.randint(nodes, (2, len(edges.columns) // 2)).aminmax(dim=0)
    keys = (low * nodes + high)[low < high].unique()
    keys = keys[~torch.isin(keys, edges.rows * nodes + edges.columns)]
    return Pattern.of_edges(torch.stack([keys // nodes, keys % nodes]), nodes)


def counterfactual_graphs(
    graph: TrainingGraph, decoder: Decoder, edit_below: float
) -> list[TrainingGraph]:
    """Everyone moved to the next group, then everyone placed in each group in turn.

    An edge goes if its chance falls below ``edit_below``, and a sampled non-edge comes if the
    chance of its absence does.
    """
    present, absent = one_direction(graph.edges), non_edges(graph.edges)
    assignments = [(graph.groups + 1) % graph.num_groups]
    assignments += [torch.full_like(graph.groups, group) for group in range(graph.num_groups)]
    views = []
    for groups in assignments:
        kept = decoder.edge_probabilities(present, groups) >= edit_below
        added = decoder.edge_probabilities(absent, groups) > 1 - edit_below
        pairs = torch.cat([present.edge_index[:, kept], absent.edge_index[:, added]], dim=1)
        edges = Pattern.of_edges(torch.cat([pairs, pairs.flip(0)], dim=1), graph.num_nodes)
        views.append(replace(graph, edges=edges, groups=groups))
    return views


class GEAR(NodeClassifier):
    """Aligns a node's representation across graphs in which everyone belongs to other groups.

    ``similarity`` is the alignment's share of the loss, and ``mixing`` the share of generated
    features in a counterfactual graph. ``prepare`` trains the generator.
    """

    target_gap = "parity_gap"
    needs_groups = True
    groups_at_prediction = True

    def __init__(
        self,
        similarity: float = 0.6,
        mixing: float = 0.01,
        edit_below: float = 0.1,
        generator_epochs: int = 100,
        hidden: int = 32,
        epochs: int = 100,
        lr: float = 0.02,
        weight_decay: float = 1e-3,
        layers: int = 2,
    ) -> None:
        super().__init__(epochs, lr, weight_decay)
        require_rate(similarity=similarity)
        require_share(mixing=mixing)
        require(0 <= edit_below <= 0.5, f"edit_below must be from 0 to 0.5, got {edit_below}")
        require_at_least(1, generator_epochs=generator_epochs, hidden=hidden, layers=layers)
        self.similarity, self.mixing, self.edit_below = similarity, mixing, edit_below
        self.generator_epochs, self.hidden, self.layers = generator_epochs, hidden, layers

    @property
    def hops(self) -> int:
        return self.layers

    def build(self, graph: TrainingGraph) -> None:
        self.encoder = GroupAwareEncoder(graph, self.hidden, self.layers, spectral=False)
        self.head = SpectralLinear(self.hidden, graph.num_classes)

    def pretrain(self, graph: TrainingGraph, settings: TrainingSettings) -> None:
        require(
            graph.num_groups <= MAX_GROUPS,
            f"gear builds a graph for each group, and takes at most {MAX_GROUPS}, not "
            f"{graph.num_groups}: merge groups, or use nifty",
        )
        generator, task = Generator(graph), "Training GEAR's generator"
        fit_phase(generator, settings, self.generator_epochs, task)
        self.decoder = generator.decoder()
        self.require_finite(self.decoder.content)
        self.counterfactuals = counterfactual_graphs(graph, self.decoder, self.edit_below)

    def make_batch(self, seeds: Tensor, fan_out: int) -> Batch:
        batch = super().make_batch(seeds, fan_out)
        batch.views = [view.sample(seeds, self.hops, fan_out) for view in self.counterfactuals]
        return batch

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(self.encoder(batch))
        return logits

    def loss(self, batch: Batch) -> Tensor:
        z = self.encoder(batch)
        # Without centring, a large part that all nodes share would make every cosine 1.
        centre = z.detach().mean(dim=0) if batch.size > 1 else 0
        views = (self.imagine(view) - centre for view in batch.views)
        agreement = [functional.cosine_similarity(z - centre, view) for view in views]
        error = cross_entropy(self.head(z), batch.labels)
        return (1 - self.similarity) * error + self.similarity * (1 - torch.cat(agreement).mean())

    def validation_loss(self, batch: Batch, logits: Tensor) -> Tensor:
        return self.loss(batch)

    def imagine(self, view: Batch) -> Tensor:
        """The seeds' representations in a counterfactual graph, with its generated features."""
        on_features, on_groups = self.encoder.weights()
        decoded = on_features @ self.decoder.weight
        generated = self.decoder.inputs(view.nodes, view.groups) @ decoded.T
        observed = self.encoder.project(view, on_features)
        projected = (1 - self.mixing) * observed + self.mixing * generated
        return self.encoder.aggregate(projected, view.groups, on_groups, view)
