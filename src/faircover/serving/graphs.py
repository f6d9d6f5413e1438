"""A graph to predict on, without labels: from an object in Python, or from tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from faircover.core.data.columns import fold
from faircover.core.data.groups import Grouping
from faircover.core.errors import require
from faircover.core.interfaces.dataset import Dataset, NodeData
from faircover.core.registry import registry
from faircover.core.wording import listed
from faircover.files.columns.edges import Edges, read_edges, read_ids
from faircover.files.columns.node_features import read_features_as, read_plain_features, spelled_as
from faircover.files.formats.reader import Chunk
from faircover.files.formats.suffixes import open_table
from faircover.files.options import DEFAULTS, FilePath, ReadOptions
from faircover.files.pyg import group_values, read_graph
from faircover.inputs.arrays import as_id_keys
from faircover.plugins.datasets.shared.features import TableEncoding, encode


@dataclass(frozen=True)
class NewGraph:
    """``groups`` holds the user's own values, if any. ``table`` is the nodes' file, if any.

    ``columns`` holds the features before they were encoded, if they came from a table.
    """

    x: Tensor
    edges: Edges
    ids: Sequence[str] | None = None
    groups: Any = None
    table: Chunk | None = field(default=None, repr=False)
    columns: pl.DataFrame | None = field(default=None, repr=False)

    def keys(self) -> Tensor:
        """Without ids, a node's number is its id."""
        return as_id_keys(torch.arange(len(self)) if self.ids is None else list(self.ids))

    def __len__(self) -> int:
        return self.x.shape[0]


@dataclass(frozen=True)
class Layout:
    """What a model was trained on, which a later graph must match.

    ``group_attribute`` names the attribute of a PyG graph that held the groups. ``weighted`` and
    ``reads_edges`` say whether the predictions depend on edge weights, and on edges at all.
    """

    classes: tuple[str, ...]
    features: int
    grouping: Grouping
    group_attribute: str | None
    encoding: TableEncoding | None
    weighted: bool
    reads_edges: bool

    def graph_of(self, data: Any) -> NewGraph:
        """From what ``run`` takes. Labels and masks are not read."""
        if isinstance(data, NewGraph):
            return data
        if isinstance(data, str | Dataset):
            data = registry.resolve("dataset", data).load()
        if isinstance(data, NodeData):
            edges = Edges(data.edge_index, data.edge_weight)
            x, columns = self._features_of(data)
            return NewGraph(x, edges, data.ids, data.groups, columns=columns)
        name = self.group_attribute
        has_groups = name is not None and hasattr(data, name)
        return NewGraph(*read_graph(data), groups=group_values(data, name) if has_groups else None)

    def _features_of(self, data: NodeData) -> tuple[Tensor, pl.DataFrame | None]:
        """A later table's loader has fitted another encoding, so its columns are encoded again."""
        known, own = self.encoding, data.encoding
        if known is None or own is None or own.features == known.features:
            return data.x, None
        require(
            own.table is not None and encode(own.table, own.features).equal(data.x),
            "the features were changed after their table was read, so they cannot be encoded as "
            "the model's were. Change the table, and read it again",
        )
        columns = spelled_as(own.table, known.features)
        return encode(columns, known.features), columns

    def read_tables(
        self,
        nodes: FilePath,
        edges: FilePath | None,
        *,
        needs_groups: bool,
        id_column: str | None = None,
        groups: Sequence[str] = (),
        weight_column: str | None = None,
        drop: Sequence[str] = (),
        options: ReadOptions = DEFAULTS,
    ) -> NewGraph:
        known = self.encoding or TableEncoding(())
        id_column = id_column or known.id_column
        names = {fold(name) for name in (id_column or "", *(c.name for c in known.features))}
        table = open_table(nodes, options, lambda cell: not known.features or fold(cell) in names)
        id_column = id_column and table.find(id_column, "the nodes' ids; --id names the column")
        columns = self.grouping.columns
        sensitive = table.find_all(
            groups or (columns if needs_groups else ()), "each node's group; --group names it"
        )
        chunk, features = table.read(), None
        if self.encoding:
            require(not drop, "--drop has no use here: this model knows its feature columns")
            features = read_features_as(chunk, known.features)
            x = encode(features, known.features)
        else:
            hidden = {id_column, *sensitive, *map(table.lookup, columns)}
            hidden.update(table.find_all(drop, "--drop"))
            x = self._plain_features(chunk, [c for c in table.columns if c not in hidden])
        ids = read_ids(chunk, id_column) if id_column else None
        weight_column = weight_column or (known.weight_column if self.weighted else None)
        links = Edges() if edges is None else read_edges(edges, chunk, ids, options, weight_column)
        values = chunk.named_values(sensitive) or None
        return NewGraph(x, links, None if ids is None else ids.to_list(), values, chunk, features)

    def _plain_features(self, chunk: Chunk, columns: list[str]) -> Tensor:
        require(
            len(columns) == self.features,
            f"this model was trained on a matrix of {self.features:,} features, and "
            f"{chunk.table.path} has {len(columns):,} columns without another role: "
            f"{listed(columns, 8)}. Give them in the matrix's order, and name the others with "
            "--id, --group or --drop",
        )
        return torch.from_numpy(read_plain_features(chunk, columns).astype(np.float32))
