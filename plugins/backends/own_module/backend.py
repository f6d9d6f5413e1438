"""A user's own module, trained as the built-in networks are."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from faircover.plugin_api import (
    InputError,
    TrainingData,
    TrainingSettings,
    require,
    require_at_least,
)
from faircover.plugins.backends.bases.checks import Sizes
from faircover.plugins.backends.bases.classifier import NodeClassifier
from faircover.plugins.backends.layers.features import Features, as_tensor
from faircover.plugins.backends.own_module.calling import (
    Factory,
    Inputs,
    Signature,
    as_logits,
    check_source,
    forget_graph,
    make,
    uncompiled,
)
from faircover.plugins.backends.sampling.batch import Batch
from faircover.plugins.backends.sampling.graph import ALL_NEIGHBOURS, TrainingGraph
from faircover.plugins.backends.sampling.loading import single_loader
from faircover.plugins.backends.training.isolation import seeded
from faircover.plugins.backends.training.trainer import world_size


class ModuleBackend(NodeClassifier):
    """Trains a copy of your module, which returns logits or log-probabilities for every node.

    ``module`` has ``forward(x, edge_index)``, with or without ``edge_weight``; ``forward(data)``
    and ``forward(x)`` work too. It may be a function that makes one, from no arguments or from
    the numbers of features and classes. The trained copy is ``network``; it is not compiled.

    The copy of an instance starts from ``reset_parameters`` and the seed, unless ``reset`` is
    false. ``hops``, how far it looks, allows sampled batches and several devices. ``sparse`` hands
    it sparse features as CSR, where it would get them dense.
    """

    skips_parameters = True
    module: nn.Module | Factory
    network: nn.Module

    def __init__(
        self,
        module: nn.Module | Factory,
        epochs: int = 200,
        lr: float = 0.01,
        weight_decay: float = 5e-5,
        hops: int | None = None,
        reset: bool = True,
        sparse: bool = False,
    ) -> None:
        super().__init__(epochs, lr, weight_decay)
        module = uncompiled(module)
        check_source(module)
        if hops is not None:
            require_at_least(0, hops=hops)
        vars(self)["module"] = module  # not as a child, which would be trained, moved and saved
        self._hops, self.reset, self.sparse = hops, reset, sparse
        self._signature = Signature.of(module) if isinstance(module, nn.Module) else None
        self._whole: Inputs | None = None

    @property
    def title(self) -> str:
        source = getattr(self, "network", self.module)
        source = getattr(source, "func", source)  # of a functools.partial
        name = getattr(source, "__name__", type(source).__name__)
        return "module" if name == "<lambda>" else name

    @property
    def hops(self) -> int | None:  # type: ignore[override]
        return self._hops

    @property
    def signature(self) -> Signature:
        """What the module's ``forward`` takes."""
        if self._signature is None:
            with seeded(0):
                self._signature = Signature.of(make(self.module, 2, 2, reset=False))
        return self._signature

    @property
    def uses_edge_weight(self) -> bool:  # type: ignore[override]
        """Whether the module is handed the edge weights."""
        return self.signature.weights is not None or self.signature.form == "data"

    @property
    def needs_edges(self) -> bool:  # type: ignore[override]
        # A function's module is known only once it is built, and is checked then.
        return self._signature is not None and self._signature.form == "x, edge_index"

    def build(self, graph: TrainingGraph) -> None:
        self.network = make(self.module, graph.num_features, graph.num_classes, reset=self.reset)
        self._signature = Signature.of(self.network)

    def pretrain(self, graph: TrainingGraph, settings: TrainingSettings) -> None:
        """A trial run, which gives lazy parameters their shapes and finds mistakes early."""
        self._forget_graph()
        require(
            any(parameter.requires_grad for parameter in self.parameters()),
            f"{self.title} has no parameters to train",
        )
        batch = self.make_batch(graph.train[: self.settings.batch_size], self.settings.fan_out)
        try:
            with torch.no_grad():
                output = self.eval()(batch)
        except (IndexError, RuntimeError) as error:
            raise InputError(
                f"{self.title} failed on a graph of {graph.num_nodes:,} nodes and "
                f"{graph.num_features:,} features: {error}"
            ) from error
        require(
            not ((output >= 0).all() and ((output.sum(dim=1) - 1).abs() < 1e-4).all()),
            f"{self.title} returns probabilities, which a second softmax would flatten: return "
            "logits or log-probabilities",
        )
        self._forget_graph()

    def make_batch(self, seeds: Tensor, fan_out: int) -> Batch:
        """Without ``batch_size`` a batch has no hops, and picks rows of the whole graph."""
        return self.graph.sample(seeds, (self.settings.batch_size and self.hops) or 0, fan_out)

    def loader(self, nodes: Tensor, labels: Tensor | None = None) -> DataLoader[Any]:
        """One batch of ``nodes`` that runs the module on the whole graph, as prediction does."""
        batch = self.graph.sample(nodes.cpu(), 0, ALL_NEIGHBOURS)
        batch.labels = (self.graph.labels if labels is None else labels.cpu())[batch.seeds]
        return single_loader(batch)

    def forward(self, batch: Batch) -> Tensor:
        if len(batch.within) > 1:
            forget_graph(self.network)
            return self._run(self._sampled(batch))[: batch.size]
        if self.signature.form == "x":
            return self._run(Inputs(self._features(batch.x), batch.nodes.new_empty(2, 0), None))
        return self._run_whole()[batch.seeds]

    def logits(self) -> Tensor:
        self._forget_graph()
        with torch.no_grad():
            logits = self._run_whole().cpu()
        self._forget_graph()
        return logits

    def on_train_start(self) -> None:
        super().on_train_start()
        self._forget_graph()  # what a validation run cached cannot take part in a backward pass

    def teardown(self, stage: str) -> None:
        self._forget_graph()

    def _prepare(
        self, data: TrainingData, settings: TrainingSettings, loaded: Sizes | None = None
    ) -> Self:
        require(
            self.hops is not None or not (settings.batch_size or world_size(settings) > 1),
            f"sampled batches and several devices need to know how far {self.title} looks: give "
            "the number of hops, as in ModuleBackend(module, hops=2)",
        )
        super()._prepare(data, settings, loaded)._check(data)
        return self

    def _graph_of(self, data: TrainingData) -> TrainingGraph:
        return TrainingGraph.of(data, directed=True)

    def _fit(self, settings: TrainingSettings) -> torch.device:
        source = vars(self).pop("module")  # a lambda cannot be pickled for spawned processes
        vars(self)["module"] = self.network
        try:
            return super()._fit(settings)
        finally:
            vars(self)["module"] = source

    def _forget_graph(self) -> None:
        self._whole = None
        forget_graph(self.network)

    def _features(self, x: Features) -> Tensor:
        tensor = as_tensor(x)
        return tensor if self.sparse else tensor.to_dense()

    def _run(self, inputs: Inputs) -> Tensor:
        dtype = next(self.network.parameters()).dtype
        output = self.signature.call(self.network, inputs.to(self.device, dtype))
        return as_logits(output, inputs.x.shape[0], self.graph.num_classes, self.title)

    def _run_whole(self) -> Tensor:
        if self._whole is None or self._whole.x.device != self.device:
            graph = self.graph
            with torch.inference_mode(False):
                edge_index = graph.edges.edge_index.flip(0)
                whole = Inputs(self._features(graph.x), edge_index, graph.edge_weight)
                self._whole = whole.to(self.device, torch.float32)
        return self._run(self._whole)

    def _sampled(self, batch: Batch) -> Inputs:
        adjacency = batch.adjacency
        pattern, weights = adjacency.pattern, None
        is_edge = torch.ones_like(pattern.columns, dtype=torch.bool)
        is_edge[pattern.pointers[:-1]] = False  # each row starts with a loop of the sampler's
        if self.graph.edge_weight is not None:
            # A sampled edge is weighted up for those left out, which only a sum would want.
            neighbours = self.graph.edges.counts[batch.nodes[: pattern.height].cpu()]
            share = (pattern.counts - 1) / neighbours.to(pattern.counts).clamp(min=1)
            weights = (adjacency.weights * share[pattern.rows])[is_edge]
        return Inputs(self._features(batch.x), pattern.edge_index[:, is_edge].flip(0), weights)
