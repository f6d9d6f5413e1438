"""A backend."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from faircover import Backend, InputError, TrainingData, TrainingSettings


@dataclass
class SGC(Backend):
    """Logistic regression on features averaged ``hops`` times over each node's neighbourhood.

    It follows simple graph convolution (Wu et al. 2019), with a plain mean as the filter.
    """

    hops: int = 2
    penalty: float = 1e-3

    def __post_init__(self) -> None:
        if self.hops < 0 or not self.penalty > 0:
            raise InputError("hops must be at least 0, and penalty must be positive")

    def fit_predict(self, data: TrainingData, settings: TrainingSettings) -> Tensor:
        if settings.devices * settings.num_nodes > 1 or settings.accelerator not in ("auto", "cpu"):
            raise InputError("sgc runs on one CPU: leave the device options at their defaults")
        x = self._smoothed(data.x.to_dense().double(), data.edge_index)
        x = torch.column_stack([x, x.new_ones(len(x))])
        weights = x.new_zeros(x.shape[1], data.num_classes, requires_grad=True)
        optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")
        inputs, labels = x[data.train], data.labels[data.train]

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = cross_entropy(inputs @ weights, labels) + self.penalty * weights.square().sum()
            value.backward()
            return value

        optimizer.step(loss)
        return (x @ weights.detach()).softmax(dim=1)

    def _smoothed(self, x: Tensor, edge_index: Tensor) -> Tensor:
        source, target = edge_index
        neighbourhood = 1 + target.bincount(minlength=len(x))[:, None]
        for _ in range(self.hops):
            x = x.index_add(0, target, x[source]) / neighbourhood
        return x
