"""GraphSAGE with mean aggregation (Hamilton, Ying and Leskovec, 2017)."""

from torch import nn

from faircover.plugins.backends.bases.plain import PlainNetwork
from faircover.plugins.backends.layers.convolutions import SAGELayer


class GraphSAGE(PlainNetwork):
    """Each layer weighs a node's own features apart from its neighbours' mean."""

    def layer(self, inputs: int, outputs: int, is_last: bool) -> nn.Module:
        return SAGELayer(inputs, outputs)
