"""GEAR's first phase: a model of how features and edges depend on the groups."""

from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from faircover.plugin_api import Batch, Encoder, GCNLayer, TrainingGraph, project
from faircover.plugins.backends.layers.features import standardising
from faircover.plugins.backends.layers.sparse import Pattern
from faircover.plugins.backends.parts.links import one_direction, shuffled_products
from faircover.plugins.backends.sampling.loading import single_loader

_WIDTH = 32


class Decoder(nn.Module):
    """A fitted generator, frozen: each node's group-free codes, and what the groups add."""

    structure: Tensor
    content: Tensor
    affinity: Tensor
    weight: Tensor

    def __init__(
        self, structure: Tensor, content: Tensor, affinity: Tensor, weight: Tensor
    ) -> None:
        super().__init__()
        parts = {"structure": structure, "content": content, "affinity": affinity, "weight": weight}
        for name, value in parts.items():
            self.register_buffer(name, value.detach(), persistent=False)

    def inputs(self, nodes: Tensor, groups: Tensor) -> Tensor:
        """What ``weight`` maps to the standardised features of ``nodes`` in ``groups``."""
        return _with_groups(self.content[nodes], groups, len(self.affinity))

    def edge_probabilities(self, edges: Pattern, groups: Tensor) -> Tensor:
        """The chance of each of ``edges``, were all nodes in ``groups``."""
        products = edges.inner_products(self.structure, self.structure)
        return (products + self.affinity[groups[edges.rows], groups[edges.columns]]).sigmoid()


class Generator(LightningModule):
    """Encodes each node so that an adversary cannot tell the groups around it.

    The decoders are told the groups, so whatever depends on them comes from that input.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, graph: TrainingGraph) -> None:
        super().__init__()
        self.graph = graph
        features, groups = graph.num_features, graph.num_groups
        self.structure, self.content = (
            Encoder([GCNLayer(features, _WIDTH), GCNLayer(_WIDTH, _WIDTH)]) for _ in range(2)
        )
        self.features = nn.Linear(_WIDTH + groups, features, bias=False)
        self.half_affinity = nn.Parameter(torch.zeros(groups, groups))
        self.adversary = nn.Linear(2 * _WIDTH, groups)
        scale, shift = standardising(graph.x)
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)

    @property
    def affinity(self) -> Tensor:
        return self.half_affinity + self.half_affinity.T

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=1e-5, fused=True)

    def train_dataloader(self) -> DataLoader[Any]:
        graph = self.graph
        around = graph.neighbour_counts() + functional.one_hot(graph.groups, graph.num_groups)
        shares = around / around.sum(dim=1, keepdim=True)
        return single_loader((graph.whole(2), one_direction(graph.edges), shares))

    def training_step(self, step: tuple[Batch, Pattern, Tensor], batch_idx: int) -> Tensor:
        batch, edges, shares = step
        structure, content = self.structure(batch), self.content(batch)
        codes = torch.cat([structure, content], dim=1)
        # Each side sees the other frozen, so one backward pass serves both.
        guess = self.adversary(codes.detach())
        fooled = functional.linear(
            codes, self.adversary.weight.detach(), self.adversary.bias.detach()
        )
        overall = batch.groups.bincount(minlength=shares.shape[1]) / len(shares)
        return (
            self._feature_error(batch, content)
            + self._edge_error(edges, structure, batch.groups)
            + functional.cross_entropy(guess, shares)
            + functional.cross_entropy(fooled, overall.expand_as(shares))
        )

    @torch.no_grad()
    def decoder(self) -> Decoder:
        batch = self.graph.whole(2)
        self.to("cpu", torch.float32).eval()
        return Decoder(
            self.structure(batch), self.content(batch), self.affinity, self.features.weight
        )

    def _feature_error(self, batch: Batch, content: Tensor) -> Tensor:
        """Mean squared error on standardised features, less a constant. Nothing dense is formed."""
        inputs = _with_groups(content, batch.groups, self.graph.num_groups)
        weight = self.features.weight
        with torch.autocast(self.device.type, enabled=False):
            inputs = inputs.to(weight.dtype)
            squares = ((inputs.T @ inputs) * (weight.T @ weight)).sum()
            overlap = (
                inputs * (project(batch.x, weight.T * self.scale) + self.shift @ weight)
            ).sum()
        return (squares - 2 * overlap) / (len(inputs) * len(weight))

    def _edge_error(self, edges: Pattern, structure: Tensor, groups: Tensor) -> Tensor:
        cells, affinity = groups[edges.rows] * self.graph.num_groups, self.affinity.flatten()
        linked = edges.inner_products(structure, structure)
        linked = linked + affinity.index_select(0, cells + groups[edges.columns])
        unlinked, strangers = shuffled_products(edges, structure)
        unlinked = unlinked + affinity.index_select(0, cells + groups[strangers])
        return (functional.softplus(-linked).mean() + functional.softplus(unlinked).mean()) / 2


def _with_groups(content: Tensor, groups: Tensor, count: int) -> Tensor:
    return torch.cat([content, functional.one_hot(groups, count).to(content)], dim=1)
