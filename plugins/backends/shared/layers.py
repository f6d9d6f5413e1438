"""PyG's layers computed by sparse products, and the encoders that stack them.

Each layer has its parent's parameters and gives its parent's output, but only for the nodes that
the next layer needs: called with the features of a batch's first nodes, its adjacency and a count,
it returns the first ``count`` nodes' rows.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv, SAGEConv
from torch_geometric.utils import softmax

from faircover.plugins.backends.shared.sampling import Adjacency, Batch, TrainingGraph
from faircover.plugins.backends.shared.sparse import (
    Features,
    SparseMatrix,
    dropout_mask,
    project,
    standardising,
    top_rows,
)

_SPARSE_COST = 4  # of a multiplication in a sparse product, against one in a dense product
Stage = Callable[[Batch], Tensor]
"""Maps a batch of one hop to its seeds' outputs, which are the next stage's features."""


def _propagate(matrix: SparseMatrix, count: int, x: Features, weight: Tensor) -> Tensor:
    """The first ``count`` rows of ``matrix @ x @ weight.T``, in the cheaper order."""
    matrix = matrix.top(count, x.shape[0])
    outputs, inputs = weight.shape
    spared_dense = (x.shape[0] - matrix.shape[0]) * inputs * outputs
    added_sparse = len(matrix.values) * (inputs - outputs)
    if isinstance(x, Tensor) and spared_dense > _SPARSE_COST * added_sparse:
        return project(matrix @ x, weight)
    return matrix @ project(x, weight)


class GCNLayer(GCNConv):  # type: ignore[misc]
    """PyG's ``GCNConv`` for an ``Encoder``. With ``mean``, a plain mean replaces GCN's weights."""

    def __init__(self, inputs: int, outputs: int, mean: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.mean = mean

    def forward(self, x: Features, adjacency: Adjacency, count: int) -> Tensor:
        return self.convolve(x, self.lin.weight, adjacency, count)

    def convolve(self, x: Features, weight: Tensor, adjacency: Adjacency, count: int) -> Tensor:
        """The layer with ``weight``, such as a normalised or masked one, in place of its own."""
        matrix = adjacency.closed_mean if self.mean else adjacency.symmetric
        output: Tensor = _propagate(matrix, count, x, weight) + self.bias
        return output

    def aggregate(self, projected: Tensor, adjacency: Adjacency, count: int) -> Tensor:
        """The rest of the layer, for a method that applies ``lin.weight`` in its own way."""
        output: Tensor = adjacency.symmetric.top(count, len(projected)) @ projected + self.bias
        return output


class SAGELayer(SAGEConv):  # type: ignore[misc]
    """PyG's ``SAGEConv`` with mean aggregation, for an ``Encoder``. It takes no edge weights."""

    def forward(self, x: Features, adjacency: Adjacency, count: int) -> Tensor:
        neighbours = _propagate(adjacency.neighbour_mean, count, x, self.lin_l.weight)
        root = project(top_rows(x, count), self.lin_r.weight)
        output: Tensor = neighbours + root + self.lin_l.bias
        return output


class GATLayer(GATConv):  # type: ignore[misc]
    """PyG's ``GATConv``, for an ``Encoder``. It takes no edge weights."""

    def forward(self, x: Features, adjacency: Adjacency, count: int) -> Tensor:
        pattern = adjacency.pattern.top(count, x.shape[0])
        heads = []
        for weight, source, target in zip(
            self.lin.weight.chunk(self.heads), self.att_src[0], self.att_dst[0], strict=True
        ):
            hidden = project(x, weight)
            scores = (hidden @ source).index_select(0, pattern.columns)
            scores = scores + (hidden[:count] @ target).index_select(0, pattern.rows)
            scores = functional.leaky_relu(scores, self.negative_slope)
            attention = softmax(scores, pattern.rows, num_nodes=count)
            if self.training and self.dropout:
                attention = attention * dropout_mask(attention, self.dropout)
            heads.append(SparseMatrix(pattern, attention) @ hidden)
        output: Tensor = torch.cat(heads, dim=1) + self.bias
        return output


class LinearLayer(nn.Module):
    """A layer for an ``Encoder`` that ignores the edges."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lin = nn.Linear(inputs, outputs)

    def forward(self, x: Features, adjacency: Adjacency, count: int) -> Tensor:
        return project(top_rows(x, count), self.lin.weight) + self.lin.bias


def layer_widths(inputs: int, hidden: int, outputs: int, layers: int) -> list[tuple[int, int]]:
    return list(pairwise([inputs, *[hidden] * (layers - 1), outputs]))


class Encoder(nn.Module):
    """Layers with an activation and dropout between them.

    Dropout also thins the stored values of sparse input, such as words. It spares dense input,
    where one column of a table may carry most of the signal.
    """

    def __init__(
        self,
        layers: Iterable[nn.Module],
        dropout: float = 0.0,
        activation: Callable[[Tensor], Tensor] = functional.relu,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.dropout, self.activation = dropout, activation

    @classmethod
    def of(
        cls,
        layer: Callable[[int, int], nn.Module],
        inputs: int,
        hidden: int,
        outputs: int,
        layers: int,
        dropout: float = 0.0,
    ) -> Self:
        """A stack of ``layers`` layers, each made by ``layer(its inputs, its outputs)``."""
        return cls(
            [layer(*pair) for pair in layer_widths(inputs, hidden, outputs, layers)], dropout
        )

    def forward(self, batch: Batch) -> Tensor:
        """The outputs of the batch's seeds. The batch needs a hop for each layer."""
        hidden = self._layer(0, batch.x, batch, len(self.layers) - 1)
        for index in range(1, len(self.layers)):
            hidden = self._layer(index, hidden, batch, len(self.layers) - 1 - index)
        return hidden

    def stages(self, head: nn.Module | None = None) -> list[Stage]:
        """A stage for each layer; the last one ends with ``head``."""
        heads = [*[None] * (len(self.layers) - 1), head]
        return [partial(self._stage, index, ending) for index, ending in enumerate(heads)]

    def _stage(self, index: int, head: nn.Module | None, batch: Batch) -> Tensor:
        hidden = self._layer(index, batch.x, batch, 0)
        return hidden if head is None else head(hidden)

    def _layer(self, index: int, x: Features, batch: Batch, hops_left: int) -> Tensor:
        if self.training and self.dropout:
            if isinstance(x, SparseMatrix):
                x = SparseMatrix(x.pattern, x.values * dropout_mask(x.values, self.dropout))
            elif index:
                x = x * dropout_mask(x, self.dropout)
        # An MLP's batch has no hops: every layer computes the seeds.
        count = batch.within[min(hops_left, len(batch.within) - 1)]
        hidden: Tensor = self.layers[index](x, batch.adjacency, count)
        return self.activation(hidden) if index < len(self.layers) - 1 else hidden


def unit_norm(weight: Tensor) -> Tensor:
    """``weight`` divided by its largest singular value: exact spectral normalisation.

    torch's own keeps power-iteration buffers in a module that cannot be pickled for ``ddp_spawn``.
    These layers are narrow, so the exact value is as cheap.
    """
    with torch.autocast(weight.device.type, enabled=False):
        fixed = weight.detach()
        # Diverged weights must reach the check that explains them, not fail inside eigh.
        direction = torch.linalg.eigh((fixed @ fixed.T).nan_to_num(0, 0, 0)).eigenvectors[:, -1]
        normalised: Tensor = weight / (direction @ weight).norm()
    return normalised


class SpectralLinear(nn.Linear):
    """A linear layer that never stretches its input."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, unit_norm(self.weight), self.bias)


class GroupAwareEncoder(nn.Module):
    """NIFTY's and GEAR's GCN layers, on the standardised features and the one-hot group.

    Standardising, and any change to the features, are applied after the weights, where the
    matrix is narrow: sparse features stay sparse.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, graph: TrainingGraph, width: int, layers: int, *, spectral: bool) -> None:
        super().__init__()
        self.convolution = GCNLayer(graph.num_features + graph.num_groups, width)
        self.later = nn.ModuleList(GCNLayer(width, width) for _ in range(layers - 1))
        self.spectral = spectral
        scale, shift = standardising(graph.x)
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)

    def weights(self) -> tuple[Tensor, Tensor]:
        """The effective weights on the standardised features, and on the groups."""
        weight = self._weight(self.convolution)
        return weight[:, : len(self.scale)], weight[:, len(self.scale) :]

    def project(self, batch: Batch, on_features: Tensor) -> Tensor:
        """The features' part of the layer, before aggregation."""
        return project(batch.x, on_features * self.scale) + on_features @ self.shift

    def aggregate(
        self, projected: Tensor, groups: Tensor, on_groups: Tensor, batch: Batch
    ) -> Tensor:
        """The seeds' representations, were the batch's nodes in ``groups``."""
        projected = projected + functional.embedding(groups, on_groups.T)
        counts = batch.within[len(self.later) :: -1]
        hidden = self.convolution.aggregate(projected, batch.adjacency, counts[0])
        for layer, count in zip(self.later, counts[1:], strict=True):
            assert isinstance(layer, GCNLayer)
            hidden = layer.convolve(hidden.relu(), self._weight(layer), batch.adjacency, count)
        return hidden

    def forward(self, batch: Batch) -> Tensor:
        on_features, on_groups = self.weights()
        return self.aggregate(self.project(batch, on_features), batch.groups, on_groups, batch)

    def _weight(self, layer: GCNLayer) -> Tensor:
        weight: Tensor = layer.lin.weight
        return unit_norm(weight) if self.spectral else weight
