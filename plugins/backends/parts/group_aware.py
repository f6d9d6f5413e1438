"""The encoder of NIFTY and GEAR, which reads a node's group so that the group can be changed."""

from torch import Tensor, nn
from torch.nn import functional

from faircover.plugin_api import Batch, GCNLayer, TrainingGraph, project
from faircover.plugins.backends.layers.features import standardising
from faircover.plugins.backends.parts.spectral import unit_norm


class GroupAwareEncoder(nn.Module):
    """GCN layers on the standardised features with the one-hot group appended.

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
