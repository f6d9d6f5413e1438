"""A network that is one encoder from features to logits, trained on cross-entropy."""

from abc import abstractmethod

from torch import Tensor, nn

from faircover.core.registry.ranges import require_rate
from faircover.plugin_api import require_at_least
from faircover.plugins.backends.bases.classifier import NodeClassifier
from faircover.plugins.backends.layers.encoder import Encoder, Stage, layer_widths
from faircover.plugins.backends.sampling.batch import Batch
from faircover.plugins.backends.sampling.graph import TrainingGraph


class PlainNetwork(NodeClassifier):
    """One encoder from features to logits, with the plain models' options. Implement ``layer``."""

    def __init__(
        self,
        hidden: int = 64,
        layers: int = 2,
        dropout: float = 0.5,
        epochs: int = 200,
        lr: float = 0.01,
        weight_decay: float = 5e-5,
    ) -> None:
        super().__init__(epochs, lr, weight_decay)
        require_at_least(1, hidden=hidden, layers=layers)
        require_rate(dropout=dropout)
        self.hidden, self.layers, self.dropout = hidden, layers, dropout

    @abstractmethod
    def layer(self, inputs: int, outputs: int, is_last: bool) -> nn.Module:
        """One layer of the encoder."""

    @property
    def hops(self) -> int:
        return self.layers if self.needs_edges else 0

    def build(self, graph: TrainingGraph) -> None:
        widths = layer_widths(graph.num_features, self.hidden, graph.num_classes, self.layers)
        layers = [self.layer(*pair, index == self.layers) for index, pair in enumerate(widths, 1)]
        self.encoder = Encoder(layers, self.dropout)

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.encoder(batch)
        return logits

    def stages(self) -> list[Stage]:
        return self.encoder.stages()
