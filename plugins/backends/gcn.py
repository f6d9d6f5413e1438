"""The graph convolutional network of Kipf and Welling (2017)."""

from torch import nn

from faircover.plugin_api import GCNLayer
from faircover.plugins.backends.bases.plain import PlainNetwork


class GCN(PlainNetwork):
    """Each layer averages over a node and its neighbours, weighted by their degrees."""

    uses_edge_weight = True

    def layer(self, inputs: int, outputs: int, is_last: bool) -> nn.Module:
        return GCNLayer(inputs, outputs)
