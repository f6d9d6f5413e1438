"""The graph attention network of Veličković et al. (2018)."""

from torch import nn
from torch.nn import functional

from faircover.plugin_api import TrainingGraph, require, require_at_least
from faircover.plugins.backends.bases.plain import PlainNetwork
from faircover.plugins.backends.layers.convolutions import GATLayer


class GAT(PlainNetwork):
    """Each layer learns how much to weigh each neighbour. ``heads`` share the ``hidden`` width."""

    def __init__(
        self,
        hidden: int = 64,
        layers: int = 2,
        heads: int = 4,
        dropout: float = 0.5,
        epochs: int = 200,
        lr: float = 0.01,
        weight_decay: float = 5e-5,
    ) -> None:
        super().__init__(hidden, layers, dropout, epochs, lr, weight_decay)
        require_at_least(1, heads=heads)
        require(hidden % heads == 0, f"hidden ({hidden}) must be a multiple of heads ({heads})")
        self.heads = heads

    def layer(self, inputs: int, outputs: int, is_last: bool) -> nn.Module:
        heads = 1 if is_last else self.heads
        return GATLayer(inputs, outputs // heads, heads, dropout=self.dropout)

    def build(self, graph: TrainingGraph) -> None:
        super().build(graph)
        self.encoder.activation = functional.elu
