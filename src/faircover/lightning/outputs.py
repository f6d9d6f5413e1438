"""The rows that a reader gives for a batch: checked, on the CPU, and joined across batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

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
from faircover.inputs.assemble import RowPicker
from faircover.inputs.unlabelled import Unlabelled
from faircover.lightning.row_keys import paired
from faircover.plugins.backends.own_module import logits_in

_KEYS = ("logits", "labels", "groups", "ids", "features", "nodes", "edge_index", "node_features")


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
