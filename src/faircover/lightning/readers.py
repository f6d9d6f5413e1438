"""Ways to say how a batch gives logits, labels, groups and ids."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_lightning import LightningModule
from torch import Tensor
from torch_geometric.loader import ClusterLoader, RandomNodeLoader

from faircover.core.data.columns import as_array
from faircover.core.errors import InputError, require
from faircover.core.interfaces.dataset import UNLABELLED
from faircover.lightning.graph_inputs import CallWatcher, further_arguments
from faircover.lightning.inference import is_overridden
from faircover.lightning.precision import tensors_in
from faircover.lightning.row_keys import Keys, input_keys, paired
from faircover.plugins.backends.own_module import logits_in
from faircover.plugins.backends.shared.sampling import Batch

Part = Literal["train", "validation", "calibration", "test", "unlabelled"]
Key = int | str
ReadFunction = Callable[[Any, Any], Mapping[str, Any]]


class Known(NamedTuple):
    """What a batch says of its rows, any of which may be None. ``nodes``: ids are node numbers."""

    ids: Any
    labels: Any
    inputs: Keys | None
    nodes: bool = False


class Reader(ABC):
    """Turns batches into rows."""

    @abstractmethod
    def read(self, module: LightningModule, batch: Any, part: Part) -> Mapping[str, Any]:
        """Run the module: ``logits`` and ``labels``, with any other columns of the rows."""

    def known(self, batch: Any, part: Part) -> Known | None:
        """The rows whose labels a batch uses for ``part``, without running the module."""
        if isinstance(batch, Batch):
            used = (batch.labels != UNLABELLED) | (part not in ("train", "validation"))
            seeds = batch.seeds[used]
            return Known(seeds, batch.labels[used], input_keys([seeds]), nodes=True)
        named = batch if isinstance(batch, Mapping) else {}
        tables = [tensor for tensor in tensors_in(batch) if tensor.dim() > 1]
        if not tables and "ids" not in named:
            return None
        return Known(named.get("ids"), named.get("labels"), _keys_of(tables[:1]))

    def traits(self, module: LightningModule, batch: Any, part: Part) -> dict[str, NDArray[Any]]:
        """By the name of another part, which of this part's rows the data marks for that too.

        Under ``graph`` is a key of the batch, if the ids only number the nodes within it.
        """
        graph = getattr(module, "_graph", None) if isinstance(batch, Batch) else None
        return {
            other: torch.isin(batch.seeds.cpu(), getattr(graph, other)).numpy()
            for other in (("train", "validation") if graph else ())
        }

    def check_loader(self, loader: Any, part: Part) -> None:  # noqa: B027
        """Refuse a loader whose batches would be read wrongly."""

    def watch(self, module: LightningModule, batch: Any) -> CallWatcher | None:
        """Start to see how a training step calls the module, if reading must do the same."""
        return None

    def as_trained(self, inputs: Mapping[str, str] | None) -> Self:
        """The reader that calls the module as ``watch`` saw it."""
        return self


def _keys_of(inputs: Sequence[Any], rows: Tensor | None = None) -> Keys | None:
    tensors = [x for x in inputs if isinstance(x, Tensor) and not x.is_nested and x.dim()]
    tensors = [x for x in tensors if len(x) == len(tensors[0]) and x.numel() and not x.is_complex()]
    return input_keys(tensors, rows) if tensors else None


class PredictStep(Reader):
    """The dictionary that the module's ``predict_step`` returns."""

    def read(self, module: LightningModule, batch: Any, part: Part) -> Mapping[str, Any]:
        require(
            is_overridden("predict_step", module),
            f"cannot tell how a batch gives logits: pass read=Fields(...), read=Nodes(...) or a "
            f"function, or give {type(module).__name__} a predict_step that returns a dictionary",
        )
        takes_index = len(inspect.signature(module.predict_step).parameters) > 1
        columns: Mapping[str, Any] = module.predict_step(batch, *[0] * takes_index)
        return columns


@dataclass(frozen=True)
class Function(Reader):
    """The dictionary that ``function(module, batch)`` returns."""

    function: ReadFunction

    def read(self, module: LightningModule, batch: Any, part: Part) -> Mapping[str, Any]:
        return self.function(module, batch)


@dataclass(frozen=True)
class Fields(Reader):
    """For batches that are tuples or dictionaries: where each thing is, by position or key.

    The logits are ``module(batch[inputs])``. Several ``inputs`` are passed in order, and several
    ``groups`` are several sensitive columns.
    """

    inputs: Key | Sequence[Key] = 0
    labels: Key = 1
    groups: Key | Sequence[Key] | None = None
    ids: Key | None = None

    def read(self, module: LightningModule, batch: Any, part: Part) -> Mapping[str, Any]:
        columns = {} if part == "unlabelled" else {"labels": _field(batch, self.labels, "labels")}
        if isinstance(self.groups, Key):
            columns["groups"] = _field(batch, self.groups, "groups")
        elif self.groups is not None:
            columns["groups"] = {str(key): _field(batch, key, "groups") for key in self.groups}
        if self.ids is not None:
            columns["ids"] = _field(batch, self.ids, "ids")
        return {
            "logits": module(*(_field(batch, key, "inputs") for key in self._inputs)),
            **columns,
        }

    @property
    def _inputs(self) -> Sequence[Key]:
        return [self.inputs] if isinstance(self.inputs, Key) else self.inputs

    def known(self, batch: Any, part: Part) -> Known | None:
        ids, labels, *inputs = (_if_there(batch, k) for k in (self.ids, self.labels, *self._inputs))
        return Known(ids, labels, _keys_of(inputs))


class _Usual(tuple[str, ...]):
    """The default of ``Nodes.inputs``, told apart from the same names given by the user."""


_USUAL = _Usual(("x", "edge_index"))


@dataclass(frozen=True, eq=False)
class Nodes(Reader):
    """For PyG batches: a whole graph, or a neighbourhood sampled around seed nodes.

    ``calibration`` and ``test`` pick the nodes of a whole graph. Each is a mask, node numbers, or
    the name of an attribute that holds either. A sampled batch gives its seeds, so it needs
    neither. ``train`` and ``validation`` serve only to refuse overlaps. ``unlabelled`` picks
    the nodes of the callback's unlabelled data.

    The other arguments name attributes. The logits are ``module(x, edge_index)``, with any further
    attribute, such as ``edge_weight``, that ``forward`` needs or was given in training. ``inputs``
    names all its arguments instead, and None passes the batch. Ids default to node numbers.
    """

    calibration: str | Tensor | None = None
    test: str | Tensor | None = None
    groups: str | Sequence[str] | None = None
    labels: str = "y"
    inputs: Sequence[str] | None = _USUAL
    ids: str | None = None
    train: str | Tensor | None = "train_mask"
    validation: str | Tensor | None = "val_mask"
    unlabelled: str | Tensor | None = None
    _trained_with: Mapping[str, str] | None = field(default=None, init=False, repr=False)

    def read(self, module: LightningModule, batch: Any, part: Part) -> Mapping[str, Any]:
        require(
            hasattr(batch, "num_nodes"), f"Nodes reads PyG batches, not a {type(batch).__name__}"
        )
        rows = self._rows(batch, part)
        if rows is None:
            raise InputError(
                f"say which nodes of the graph are for {part}: Nodes({part}=...) takes a mask, "
                f"node numbers, or the name of one of the attributes {', '.join(batch.keys())}"
            )

        def column(name: str, role: str) -> Any:
            return as_array(_field(batch, name, role))[rows.numpy()]

        columns = {"ids": self._ids(batch, rows)}
        if part != "unlabelled":
            columns["labels"] = column(self.labels, "labels")
        if self.groups is not None:
            names = [self.groups] if isinstance(self.groups, str) else self.groups
            columns["groups"] = {name: column(name, "groups") for name in names}
        inputs, further = [batch], {}
        if self.inputs is not None:
            inputs = [_field(batch, name, "inputs") for name in self.inputs]
        if isinstance(self.inputs, _Usual):
            further = further_arguments(module, batch, self._trained_with)
        logits = logits_in(module(*inputs, **further))
        require(
            isinstance(logits, Tensor) and len(logits) in (batch.num_nodes, _seeds(batch)),
            "with Nodes, the module must return a tensor of logits with a row for each node",
        )
        if _seeds(batch) is None and "edge_index" in batch:
            graph = {"edge_index": batch.edge_index, "node_features": _if_there(batch, "x")}
            return {"logits": logits, "nodes": rows, **graph, **columns}
        return {"logits": logits[rows], **columns}

    def known(self, batch: Any, part: Part) -> Known | None:
        rows = self._rows(batch, part) if hasattr(batch, "num_nodes") else None
        if rows is None:
            return None
        labels = _if_there(batch, self.labels)
        labels = None if labels is None else as_array(labels)[rows.numpy()]
        inputs = _keys_of([_if_there(batch, "x")], rows)
        return Known(self._ids(batch, rows), labels, inputs, nodes=self.ids is None)

    def traits(self, module: LightningModule, batch: Any, part: Part) -> dict[str, NDArray[Any]]:
        rows = self._rows(batch, part)
        traits: dict[str, NDArray[Any]] = {}
        assert rows is not None
        for other in ("train", "validation", "calibration"):
            choice = getattr(self, other)
            with suppress(InputError):  # the choice may be meant for another graph
                if choice in batch if isinstance(choice, str) else choice is not None:
                    marked = self._rows(batch, other)
                    traits |= {} if marked is None else {other: torch.isin(rows, marked).numpy()}
        if self.ids is None and "n_id" not in batch:
            nodes = paired(rows.numpy(), _keys_of([_if_there(batch, "x")], rows))
            edges = _keys_of([batch.edge_index.T[:1000]]) if "edge_index" in batch else None
            parts = np.concatenate([nodes, nodes[:0] if edges is None else edges])
            traits["graph"] = np.full(len(rows), paired(parts, parts).sum())
        return traits

    def check_loader(self, loader: Any, part: Part) -> None:
        require(
            not isinstance(loader, RandomNodeLoader | ClusterLoader)
            or isinstance(getattr(self, part), str | None),
            f"{type(loader).__name__} numbers the nodes anew in each batch: put a mask in the "
            f"graph, and give its name as Nodes({part}=...)",
        )

    def watch(self, module: LightningModule, batch: Any) -> CallWatcher | None:
        is_graph = hasattr(batch, "num_nodes") and not hasattr(batch, "node_types")
        return CallWatcher(module, batch) if is_graph and isinstance(self.inputs, _Usual) else None

    def as_trained(self, inputs: Mapping[str, str] | None) -> Self:
        reader = replace(self)
        object.__setattr__(reader, "_trained_with", inputs)
        return reader

    def _rows(self, batch: Any, part: str) -> Tensor | None:
        """The positions in the batch of the part's nodes; None if nothing says which they are."""
        require(
            not hasattr(batch, "node_types"),
            "Nodes cannot read a HeteroData. Pass read= a function of (module, batch) that returns "
            "the logits, labels and groups of one node type, or use data.to_homogeneous()",
        )
        choice, seeds = getattr(self, part), _seeds(batch)
        within_batch = isinstance(choice, str)
        if within_batch:
            optional = part in ("train", "validation") and choice not in batch
            choice = None if optional else _field(batch, choice, part)
        if choice is None:
            return None if seeds is None else torch.arange(seeds)
        choice = torch.as_tensor(choice).cpu()
        if choice.dim() != 1 or choice.is_floating_point() or choice.dtype == torch.uint8:
            require(
                part in ("train", "validation"),
                f"Nodes({part}=...) must be a boolean mask or node numbers, in one dimension, "
                f"not {choice.dtype} {tuple(choice.shape)}",
            )
            return None
        is_mask = choice.dtype == torch.bool
        if seeds is None:
            require(
                len(choice) == batch.num_nodes
                if is_mask
                else ((choice >= 0) & (choice < batch.num_nodes)).all(),
                f"Nodes({part}=...) does not fit the graph, which has {batch.num_nodes} nodes",
            )
            return choice.nonzero()[:, 0] if is_mask else choice.long()
        # Sampling cuts a mask in the graph down to the batch, and leaves node numbers as they are.
        numbers = batch.n_id[:seeds].cpu()
        if is_mask:
            return (choice[:seeds] if within_batch else choice[numbers]).nonzero()[:, 0]
        return torch.isin(numbers, choice).nonzero()[:, 0]

    def _ids(self, batch: Any, rows: Tensor) -> Any:
        if self.ids is not None:
            return as_array(_field(batch, self.ids, "ids"))[rows.numpy()]
        if "n_id" in batch:
            return batch.n_id.cpu()[rows]
        return rows


def as_reader(read: Reader | ReadFunction | None) -> Reader:
    if read is None:
        return PredictStep()
    if isinstance(read, Reader):
        return read
    require(
        callable(read) and not isinstance(read, type),
        f"read must be Fields(...), Nodes(...) or a function of (module, batch), not {read!r}",
    )
    return Function(read)


def _seeds(batch: Any) -> int | None:
    # Ask for the key: a collated Batch also has a property batch_size, its number of graphs.
    return int(batch["batch_size"]) if "batch_size" in batch else None


def _if_there(batch: Any, key: Key | None) -> Any:
    with suppress(InputError):
        return None if key is None else _field(batch, key, "")
    return None


def _field(batch: Any, key: Key, role: str) -> Any:
    try:
        return batch[key]
    except (IndexError, KeyError, TypeError):
        held = f"it is a {type(batch).__name__}"
        if hasattr(batch, "keys"):
            held = f"it has {', '.join(map(str, batch.keys()))}"
        elif isinstance(batch, Sequence):
            held = f"it has {len(batch)} items"
        raise InputError(f"the batch has no {key!r}, which was named for {role}: {held}") from None
