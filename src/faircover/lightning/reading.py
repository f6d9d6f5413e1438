"""Reads a loader's batches into checked rows on the CPU, each row once across batches and ranks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DistributedSampler

from faircover.core.data.columns import as_column
from faircover.core.data.groups import group_columns
from faircover.core.errors import InputError, require
from faircover.inputs.arrays import (
    as_features,
    as_id_keys,
    as_matrix,
    as_node_features,
    as_numbers,
    is_one_score,
)
from faircover.inputs.assemble import RowPicker, Unlabelled
from faircover.lightning.inference import unrounded
from faircover.lightning.loaders import Source, sampler_of
from faircover.lightning.readers import Part, Reader
from faircover.lightning.row_keys import RowKeys, paired, value_keys
from faircover.plugins.backends.own_module import logits_in
from faircover.plugins.backends.shared.sampling import Batch

_KEYS = ("logits", "labels", "groups", "ids", "features", "nodes", "edge_index", "node_features")
_COLUMNS = ("labels", "groups", "ids", "features")


@dataclass(frozen=True)
class Outputs:
    """``columns`` is keyed by argument and column name, such as ``("groups", "sex")``.

    With ``edge_index``, ``logits`` covers every node and the column ``nodes`` picks the rows.
    ``ignored`` counts the rows that were left out for having no label. ``traits`` has further
    columns, which serve only to know a row again: see ``Reader.traits``.
    """

    logits: Tensor
    columns: dict[tuple[str, str], NDArray[Any]]
    edge_index: Tensor | None = None
    ignored: int = 0
    traits: dict[str, NDArray[Any]] = field(default_factory=dict)
    node_features: Tensor | None = None

    @classmethod
    def of(
        cls, given: Any, keep_graph: bool, *, keep_features: bool = False, labelled: bool = True
    ) -> Self:
        needed = _KEYS[: 1 + labelled]
        if not isinstance(given, Mapping) or any(given.get(key) is None for key in needed):
            found = list(given) if isinstance(given, Mapping) else type(given).__name__
            raise InputError(
                "reading a batch must give a dictionary with logits and labels, and optionally "
                f"{', '.join(_KEYS[2:])}; got {found}"
            )
        for key in given:
            require(f"{key}s" not in _KEYS or f"{key}s" in given, f"name {key!r} '{key}s'")
        logits = as_numbers(logits_in(given["logits"]), "logits").to("cpu", copy=True)
        logits = logits.reshape(-1, 1) if is_one_score(logits) else as_matrix(logits, "logits")
        picker = RowPicker(logits, given.get("nodes"))
        if not labelled:  # any labels are dropped unread, and these stand-ins only count the rows
            given = {**given, "labels": np.zeros(picker.count)}
        tables: dict[str, Mapping[str, Any]] = {}
        for key in ("labels", "ids"):
            if given.get(key) is not None:
                tables[key] = {"": as_column(given[key], key)}
        if given.get("groups") is not None:
            tables["groups"] = group_columns(given["groups"])
        if given.get("features") is not None:
            tables["features"] = as_features(given["features"])
        columns = {
            (key, name): picker.pick(column, key).copy()
            for key, table in tables.items()
            for name, column in table.items()
        }
        if not keep_graph:
            return cls(logits if picker.nodes is None else logits[picker.nodes], columns)
        if picker.nodes is None or given.get("edge_index") is None:
            raise InputError(
                "a graph score needs the whole graph in one batch: read it with Nodes, or give "
                "every node's logits with nodes and edge_index"
            )
        columns["nodes", ""] = picker.nodes.numpy()
        graph = cls(logits, columns, torch.as_tensor(given["edge_index"]).cpu())
        if not keep_features:
            return graph
        require(
            given.get("node_features") is not None,
            "the score reads every node's features: give the graph an x, or read the batch with a "
            "function that gives node_features",
        )
        x = as_node_features(given["node_features"], len(logits))
        return replace(graph, node_features=x.to("cpu", copy=True))

    @classmethod
    def join(cls, batches: Sequence[Self], part: str) -> Self:
        ignored = sum(batch.ignored for batch in batches)
        batches = [batch for batch in batches if len(batch)]
        require(batches, f"the {part} data has no rows")
        first = batches[0]
        require(
            first.edge_index is None or len(batches) == 1,
            f"a graph score needs the whole graph in one batch, but the {part} data has "
            f"{len(batches)} batches",
        )
        require(
            all(batch.columns.keys() == first.columns.keys() for batch in batches),
            f"the {part} batches must all give the same columns",
        )
        columns = {key: np.concatenate([b.columns[key] for b in batches]) for key in first.columns}
        logits = torch.cat([batch.logits for batch in batches])
        traits = {
            name: np.concatenate([batch.traits[name] for batch in batches])
            for name in first.traits
            if all(name in batch.traits for batch in batches)
        }
        numbers = columns.get(("ids", "")) if "number" in traits else None
        require(
            numbers is None or len(np.unique(numbers)) == len(numbers),
            f"some {part} nodes come more than once, and each must come once. A mask of 0 and 1 "
            "reads as node numbers: make it boolean. If they are nodes of different graphs, name "
            "an attribute that tells them apart with Nodes(ids=...)",
        )
        return cls(logits, columns, first.edge_index, ignored, traits, first.node_features)

    def take(self, index: NDArray[np.bool_] | slice) -> Self:
        columns = {key: column[index] for key, column in self.columns.items()}
        rows = index if isinstance(index, slice) else torch.from_numpy(index)
        logits = self.logits[rows] if self.edge_index is None else self.logits
        traits = {name: column[index] for name, column in self.traits.items()}
        return replace(self, logits=logits, columns=columns, traits=traits)

    def labelled(self, ignore_index: int | None) -> Self:
        """The rows whose label is not ``ignore_index``."""
        if ignore_index is None:
            return self
        kept = self.columns["labels", ""] != ignore_index
        return replace(self.take(kept), ignored=int((~kept).sum()))

    def id_keys(self) -> Tensor | None:
        ids = self.columns.get(("ids", ""))
        return None if ids is None else as_id_keys(ids)

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of ``ConformalPredictor.calibrate``."""
        arguments: dict[str, Any] = {"probabilities": self.logits, "edge_index": self.edge_index}
        arguments["node_features"] = self.node_features
        for (key, name), column in self.columns.items():
            arguments[key] = {**arguments.get(key, {}), name: column} if name else column
        return arguments

    def without_labels(self, complete: bool) -> Unlabelled:
        given = self.arguments()
        further = {key: given.get(key) for key in ("ids", "features", "nodes")}
        return Unlabelled(self.logits, given.get("groups"), complete=complete, **further)

    def __len__(self) -> int:
        return len(self.columns["labels", ""])


def graphs_in(batches: Sequence[Outputs]) -> set[int]:
    """The keys of the batches whose nodes have only their numbers in the batch for ids."""
    return {int(key) for batch in batches for key in batch.traits.get("graph", [])[:1]}


def numbered_apart(ranks: Sequence[Sequence[Outputs]]) -> list[list[Outputs]]:
    """Each rank's batches. Where they are several graphs, each node gets an id of its own."""
    several = len(graphs_in([batch for rank in ranks for batch in rank])) > 1

    def apart(batch: Outputs) -> Outputs:
        if not several or "graph" not in batch.traits:
            return batch
        ids = paired(batch.traits["graph"], batch.traits["number"])
        return replace(batch, columns=batch.columns | {("ids", ""): ids})

    return [list(map(apart, rank)) for rank in ranks]


@contextmanager
def unsharded(loader: Any) -> Iterator[None]:
    """Make ``loader`` give every item once, even if it has a ``DistributedSampler``."""
    sampler = sampler_of(loader)
    if not isinstance(sampler, DistributedSampler):
        yield
        return
    items = len(sampler.dataset)  # type: ignore[arg-type]
    whole = {"num_replicas": 1, "rank": 0, "num_samples": items, "total_size": items}
    before = {name: getattr(sampler, name) for name in whole}
    vars(sampler).update(whole)
    try:
        yield
    finally:
        vars(sampler).update(before)


def from_every_rank(value: Any, world_size: int) -> list[Any]:
    if world_size == 1:
        return [value]
    values = [None] * world_size
    # Gathering fills buffers in place, which NCCL cannot do to inference tensors.
    with torch.inference_mode(False):
        torch.distributed.all_gather_object(values, value)
    return values


@contextmanager
def refusing_together(world_size: int) -> Iterator[None]:
    """Raise one rank's refusal on all, or the others would wait for it. Each must come here."""
    try:
        yield
    except InputError as error:
        from_every_rank(str(error), world_size)
        raise
    for refusal in filter(None, from_every_rank(None, world_size)):
        raise InputError(refusal)


@dataclass(frozen=True)
class Shard:
    """One rank's test batches. ``trimmed`` says that they hold no row of another rank."""

    batches: list[Outputs]
    trimmed: bool

    @classmethod
    def of(cls, batches: list[Outputs], loader: Any) -> Self:
        """Drop the padding, where it can be found without ids: it is a rank's last item."""
        sampler = sampler_of(loader)
        if not isinstance(sampler, DistributedSampler):
            return cls(batches, trimmed=False)
        items = len(sampler.dataset)  # type: ignore[arg-type]
        unpadded = len(range(sampler.rank, items, sampler.num_replicas))
        size = getattr(loader.batch_sampler, "batch_size", None if loader.batch_sampler else 1)
        if unpadded >= len(sampler) or (size and len(batches) * size <= unpadded):
            return cls(batches, trimmed=True)
        if size is None:
            return cls(batches, trimmed=False)
        starts = range(0, len(batches) * size, size)
        items_in = [min(size, len(sampler) - start) for start in starts]
        if items_in[-1] == 1:
            return cls(batches[:-1], trimmed=True)
        if items_in == [len(batch) for batch in batches]:
            return cls([*batches[:-1], batches[-1].take(slice(-1))], trimmed=True)
        return cls(batches, trimmed=False)


def each_row_once(shards: Sequence[Shard], part: Part, ignore_index: int | None) -> Outputs:
    """Join the ranks' labelled rows, without those that a rank only repeats."""
    ranks = numbered_apart([shard.batches for shard in shards])
    shards = [
        Shard([batch.labelled(ignore_index) for batch in batches], shard.trimmed)
        for batches, shard in zip(ranks, shards, strict=True)
    ]
    if len(shards) == 1 or all(shard.trimmed for shard in shards):
        return Outputs.join([batch for shard in shards for batch in shard.batches], part)
    kept, seen = [], torch.empty(0, dtype=torch.long)
    # Ranks may cut one graph in different ways, and then a node's id differs between them.
    cut_alike = len({frozenset(graphs_in(batches)) for batches in ranks if batches}) <= 1
    for shard in shards:
        if any(map(len, shard.batches)):
            rows = Outputs.join(shard.batches, part)
            keys = rows.id_keys()
            require(
                keys is not None and cut_alike,
                "cannot tell which test rows several ranks have seen: give the rows ids, or "
                "test on one device",
            )
            assert keys is not None
            kept.append(rows.take(~torch.isin(keys, seen).numpy()))
            seen = torch.cat([seen, keys])
    return Outputs.join(kept, part)


@dataclass(frozen=True)
class Reading:
    """A loader's labelled rows. ``of_backend`` says that one of faircover's backends made them."""

    rows: Outputs
    source: Source
    of_backend: bool
    unlabelled: Unlabelled | None = None

    @cached_property
    def keys(self) -> RowKeys:
        traits, columns = self.rows.traits, self.rows.columns
        ids = traits.get("number", columns.get(("ids", "")))
        keys = RowKeys.of(ids, columns["labels", ""], traits.get("inputs"), "number" in traits)
        return replace(keys, size=self.source.size)

    def marked(self, part: str) -> NDArray[np.bool_]:
        """Which rows the data itself marks as serving for ``part`` too."""
        return self.rows.traits.get(part, np.zeros(len(self.rows), bool))


@dataclass
class LoaderReader:
    reader: Reader
    part: Part
    keep_graph: bool
    keep_features: bool
    ignore_index: int | None
    _batches: list[Outputs] = field(default_factory=list)
    _of_backend: bool = False

    def read(self, module: LightningModule, trainer: Trainer | None, batch: Any) -> None:
        precision = nullcontext if trainer is None else trainer.precision_plugin.test_step_context
        traits = self._traits(module, batch)  # first, since a module may alter its inputs in place
        with precision():
            given = self.reader.read(module, batch, self.part)
        if isinstance(given, Mapping):
            columns = [name for name in _COLUMNS if name in given]
            given = {**given, **{name: unrounded(given[name], name, trainer) for name in columns}}
        rows = Outputs.of(
            given,
            self.keep_graph,
            keep_features=self.keep_features,
            labelled=self.part != "unlabelled",
        )
        traits = {name: column for name, column in traits.items() if len(column) == len(rows)}
        self._batches.append(replace(rows, traits=traits))
        self._of_backend = isinstance(batch, Batch)

    def _traits(self, module: LightningModule, batch: Any) -> dict[str, NDArray[Any]]:
        with suppress(InputError):  # reading the batch will say what is wrong with it
            if known := self.reader.known(batch, self.part):
                traits = self.reader.traits(module, batch, self.part)
                traits |= {} if known.inputs is None else {"inputs": known.inputs}
                return traits | ({"number": value_keys(known.ids)} if known.nodes else {})
        return {}

    def from_this_rank(self, loader: Any) -> Reading:
        return self._reading([Shard(self._batches, trimmed=True)], loader)

    def from_all_ranks(self, loader: Any, world_size: int) -> Reading:
        return self._reading(from_every_rank(Shard.of(self._batches, loader), world_size), loader)

    def _reading(self, shards: Sequence[Shard], loader: Any) -> Reading:
        rows = each_row_once(shards, self.part, self.ignore_index)
        return Reading(rows, Source.of(loader), self._of_backend)
