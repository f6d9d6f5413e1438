"""A multilayer perceptron, for tables and as the control that ignores the graph."""

from torch import nn

from faircover.plugins.backends.bases.plain import PlainNetwork
from faircover.plugins.backends.layers.convolutions import LinearLayer


class MLP(PlainNetwork):
    """Linear layers on each row's own features. With one layer it is logistic regression."""

    needs_edges = False

    def layer(self, inputs: int, outputs: int, is_last: bool) -> nn.Module:
        return LinearLayer(inputs, outputs)
