"""CF-GNN (Huang, Jin, Candès and Leskovec 2023): APS on probabilities that a second GNN corrects.

Two departures from the paper. The network adds to the base model's log-probabilities and starts
at zero, so the base model is among the epochs to choose from. Its cross-entropy is taken on the
correction rows, since a score is not shown the base model's training labels. It is plain torch,
so that calibrating and predicting need neither PyG nor Lightning.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from faircover.plugin_api import Graph, Rows, conformal_threshold, require
from faircover.plugins.scores.aps import APS
from faircover.plugins.scores.shared.base import NonemptyOption

_FEWEST_ROWS = 30


@dataclass(kw_only=True)
class CFGNN(NonemptyOption):
    """Learns on a ``share`` of the calibration rows, which then set no threshold.

    After ``warmup`` epochs the loss adds ``size_weight`` times a smooth set size, whose steps
    are ``temperature`` wide and which counts labels beyond ``target_size``.
    """

    randomized: bool = True
    share: float = 0.5
    hidden: int = 64
    epochs: int = 250
    warmup: int = 50
    size_weight: float = 1.0
    temperature: float = 0.1
    target_size: float = 0.0

    needs_graph = True

    def __post_init__(self) -> None:
        require(0 < self.share < 1, f"share must be between 0 and 1, got {self.share}")
        for name in ("hidden", "epochs", "temperature"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        for name in ("warmup", "size_weight", "target_size"):
            require(getattr(self, name) >= 0, f"{name} must not be negative")
        self.learning_share = self.share

    def __call__(self, rows: Rows) -> Tensor:
        assert rows.graph is not None
        require(hasattr(self, "weights_"), "cfgnn must be fitted before it scores")
        weights = [weight.to(rows.probabilities.device) for weight in self.weights_]
        return self._score(Correction(rows.graph, torch.float64)(weights), rows)

    def fit(self, rows: Rows, alpha: float) -> None:
        assert rows.graph is not None
        require(
            len(rows) >= _FEWEST_ROWS,
            f"cfgnn has {len(rows)} rows to learn from and needs {_FEWEST_ROWS}; calibrate on "
            "more nodes, or use daps",
        )
        validation, rest = rows.split(1 / 3)
        quantile_rows, size_rows = rest.split(1 / 2)
        device, classes = rows.probabilities.device, len(rows.classes)
        generator = torch.Generator(device).manual_seed(rows.seed % 2**63)
        smallest, self.size_loss_ = math.inf, 0.0
        with torch.inference_mode(False), torch.enable_grad():
            correction = Correction(rows.graph, torch.float32)
            first = torch.randn(classes + 1, self.hidden, generator=generator, device=device)
            second = torch.zeros(self.hidden + 1, classes, device=device)
            weights = [(first / math.sqrt(classes)).requires_grad_(), second.requires_grad_()]
            optimizer = torch.optim.Adam(weights, lr=0.01, weight_decay=5e-4)
            for epoch in range(self.epochs + 1):
                with torch.no_grad():
                    size = self._set_size(correction(weights), validation, alpha)
                if size < smallest:
                    smallest = size
                    self.weights_ = [weight.detach().cpu().double() for weight in weights]
                logits = correction(weights, dropout=generator)
                loss = cross_entropy(logits[_nodes(rest)], rest.labels.clone())
                smooth = self.smooth_size(logits.softmax(dim=1), quantile_rows, size_rows, alpha)
                self.size_loss_ = float(smooth.detach())
                optimizer.zero_grad()
                (loss + self.size_weight * smooth if epoch >= self.warmup else loss).backward()
                optimizer.step()

    def smooth_size(
        self, probabilities: Tensor, quantile_rows: Rows, size_rows: Rows, alpha: float
    ) -> Tensor:
        """A differentiable stand-in for the mean size of sets cut at a probability quantile."""
        true = probabilities[_nodes(quantile_rows), quantile_rows.labels.clone()]
        cut = true.kthvalue(max(1, math.floor(alpha * (len(true) + 1)))).values
        sizes = torch.sigmoid((probabilities[_nodes(size_rows)] - cut) / self.temperature).sum(
            dim=1
        )
        return (sizes - self.target_size).relu().mean()

    def _score(self, logits: Tensor, rows: Rows) -> Tensor:
        corrected = logits[_nodes(rows)].softmax(dim=1, dtype=torch.float64)
        aps = APS(nonempty=self.nonempty, randomized=self.randomized)
        return aps(replace(rows, probabilities=corrected, id_keys=rows.keys))

    def _set_size(self, logits: Tensor, rows: Rows, alpha: float) -> float:
        scores = self._score(logits, rows)
        threshold = conformal_threshold(scores.gather(1, rows.labels[:, None])[:, 0], alpha)
        return float((scores <= threshold).sum()) / len(rows)


class Correction:
    """Two graph convolutions over the base probabilities. Each weight's last row is its bias."""

    def __init__(self, graph: Graph, dtype: torch.dtype) -> None:
        base = graph.probabilities.to(dtype, copy=True)
        loops = torch.arange(len(base), device=base.device).expand(2, -1)
        self.source, self.target = torch.cat([graph.undirected_edges, loops], dim=1)
        self.scale = self.target.bincount().to(dtype).rsqrt()[:, None]
        self.log_base = base.clamp(min=1e-30).log()
        self.inputs = self.propagate(base)

    def propagate(self, values: Tensor) -> Tensor:
        messages = (self.scale * values).index_select(0, self.source)
        summed: Tensor = self.scale * torch.zeros_like(values).index_add(0, self.target, messages)
        return summed

    def __call__(self, weights: list[Tensor], dropout: torch.Generator | None = None) -> Tensor:
        first, second = weights
        hidden = (self.inputs @ first[:-1] + first[-1]).relu()
        if dropout is not None:
            hidden = hidden * torch.empty_like(hidden).bernoulli_(0.5, generator=dropout) * 2
        logits: Tensor = self.log_base + self.propagate(hidden @ second[:-1]) + second[-1]
        return logits


def _nodes(rows: Rows) -> Tensor:
    assert rows.nodes is not None
    # Autograd refuses indices that were made in inference mode, as under Lightning's test loop.
    return rows.nodes.clone()
