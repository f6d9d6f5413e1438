"""Puts the arguments of ``calibrate`` and ``predict`` together as ``Rows``."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from faircover.core.data.classes import check_width, numbered_classes
from faircover.core.data.columns import as_column
from faircover.core.data.groups import Grouping, Groups, group_columns
from faircover.core.data.rows import Graph, Rows
from faircover.core.data.task import Classification
from faircover.core.errors import InputError, require
from faircover.core.wording import listed
from faircover.inputs.alignment import check_row_order
from faircover.inputs.arrays import (
    as_features,
    as_id_keys,
    as_matrix,
    as_node_features,
    as_node_numbers,
    as_numbers,
    as_probabilities,
    is_one_score,
)
from faircover.inputs.classes import column_classes, column_order, reordered, two_classes
from faircover.inputs.groups import in_known_groups, matched_columns
from faircover.inputs.misreading import check_logits, check_score_name, check_unnamed
from faircover.inputs.schema import Columns, Schema
from faircover.inputs.ties import match_precision


class RowPicker:
    """Lines arguments up with the rows. With ``nodes``, each may instead cover every node."""

    def __init__(self, probabilities: Tensor, nodes: Any) -> None:
        self.every = probabilities
        self.nodes = None
        if nodes is not None:
            self.nodes = as_node_numbers(nodes, "nodes", len(probabilities))
            require(self.nodes.dim() == 1, "nodes must be a list of node numbers, or a mask")
        self.count = len(probabilities if self.nodes is None else self.nodes)

    def pick(self, column: Any, argument: str) -> Any:
        length = len(column) if isinstance(column, Sized) else 1
        if length == self.count:
            require(
                self.nodes is None or length != len(self.every) or (self.nodes.diff() > 0).all(),
                f"nodes lists every node in another order, so {argument} can be read two ways. "
                "Leave nodes out, and give every argument in the order of probabilities",
            )
            return column
        if self.nodes is None or length != len(self.every):
            source = "probabilities" if self.nodes is None else "nodes"
            raise InputError(f"{argument} has {length} rows, but {source} has {self.count}")
        return column[self.nodes.numpy()]

    def labels(self, labels: Any) -> NDArray[Any]:
        picked: NDArray[Any] = self.pick(as_column(labels, "labels"), "labels")
        return picked

    def group_values(self, groups: Any) -> Any:
        if isinstance(groups, Groups) and len(groups) == self.count and self.nodes is None:
            return groups
        return {name: self.pick(c, "groups") for name, c in group_columns(groups).items()}

    def groups(self, groups: Any, known: Grouping | None = None) -> Groups:
        if not (isinstance(groups, Groups) and len(groups) == self.count):
            groups = self.group_values(groups)
        coded = Groups.from_values(groups) if known is None else in_known_groups(groups, known)
        return coded.to(self.every.device)

    def ids(self, ids: Any) -> Tensor:
        keys: Tensor = self.pick(as_id_keys(ids), "ids")
        return keys.to(self.every.device)

    def features(self, features: Any, known: tuple[str, ...] = ()) -> Mapping[str, Any]:
        columns = as_features(features)
        if known and not (isinstance(features, Mapping) or hasattr(features, "columns")):
            require(
                len(columns) == len(known),
                f"features has {len(columns)} columns, but calibration had {len(known)}",
            )
            columns = dict(zip(known, columns.values(), strict=True))
        missing = [name for name in known if name not in columns]
        require(not missing, f"features lacks {', '.join(missing)}, which calibration used")
        return {name: self.pick(columns[name], "features") for name in known or columns}

    def rows(
        self, classes: tuple[str, ...], seed: int, edge_index: Any, node_features: Any, **parts: Any
    ) -> Rows:
        device = self.every.device
        nodes = None if self.nodes is None else self.nodes.to(device)
        probabilities = self.every if nodes is None else self.every[nodes]
        if edge_index is None:
            require(node_features is None, "node_features= needs the graph too: pass edge_index=")
            return Rows(probabilities, classes, seed, **parts)
        edges = as_node_numbers(edge_index, "edge_index", len(self.every))
        require(
            edges.dim() == 2 and len(edges) == 2,
            f"edge_index must have shape (2, edges), not {tuple(edges.shape)}",
        )
        if nodes is None:
            nodes = torch.arange(self.count, device=device)
        x = None if node_features is None else as_node_features(node_features, len(self.every))
        graph = Graph(self.every, edges.to(device), x if x is None else x.to(device))
        return Rows(probabilities, classes, seed, graph=graph, nodes=nodes, **parts)


def read_columns(
    probabilities: Any, labels: Any, classes: tuple[str, ...] | None, positive_class: Any = None
) -> tuple[tuple[str, ...], Columns]:
    """The classes of a calibration, and how its probabilities are laid out."""
    numbers = as_numbers(probabilities, "probabilities")
    if is_one_score(numbers):
        name = getattr(probabilities, "name", None) or next(
            iter(column_classes(probabilities) or [""])
        )
        classes = classes or two_classes(labels, positive_class)
        require(
            len(classes) == 2 and positive_class in (None, classes[1]),
            "one score is the probability of the second of two classes, but they are "
            + listed(classes),
        )
        return classes, Columns((str(name),) if name else (), one_score=True)
    require(positive_class is None, "positive_class= is for one score; these have a column a class")
    matrix, names = as_matrix(numbers, "probabilities"), column_classes(probabilities)
    classes = classes or names or numbered_classes(matrix.shape[1])
    check_width(matrix, classes, "probabilities")
    order = column_order(probabilities, classes, "probabilities") or range(len(classes))
    return classes, Columns(names, tuple(order)) if names else Columns()


def labelled_rows(
    probabilities: Any,
    labels: Any,
    groups: Any = None,
    *,
    classes: tuple[str, ...] | None = None,
    logits: bool = False,
    seed: int = 0,
    ids: Any = None,
    features: Any = None,
    edge_index: Any = None,
    nodes: Any = None,
    node_features: Any = None,
) -> Rows:
    """Check the arguments of a calibration."""
    check_row_order(
        probabilities=probabilities, labels=labels, groups=groups, ids=ids, features=features
    )
    require(labels is not None, "calibration needs true labels; pass further rows as unlabelled=")
    classes, columns = read_columns(probabilities, labels, classes)
    picker = RowPicker(_in_class_order(probabilities, columns.order, logits), nodes)
    return picker.rows(
        classes,
        seed,
        edge_index,
        node_features,
        known_labels=Classification(classes)
        .read_labels(picker.labels(labels))
        .to(picker.every.device),
        known_groups=None if groups is None else picker.groups(groups),
        id_keys=None if ids is None else picker.ids(ids),
        features=None if features is None else picker.features(features),
    )


def new_rows(
    schema: Schema,
    probabilities: Any,
    groups: Any,
    *,
    named_classes: bool,
    logits: bool,
    seed: int = 0,
    ids: Any = None,
    features: Any = None,
    edge_index: Any = None,
    nodes: Any = None,
    node_features: Any = None,
) -> Rows:
    """Check the arguments of a prediction. Ids and features count only if calibration had them."""
    check_row_order(probabilities=probabilities, groups=groups, ids=ids, features=features)
    numbers = as_numbers(probabilities, "probabilities")
    order = None
    if is_one_score(numbers):
        if len(schema.classes) != 2:
            as_matrix(numbers, "probabilities")
        names = getattr(probabilities, "columns", [getattr(probabilities, "name", None)])
        check_score_name(names[0], schema)
    else:
        schema.task.check_predictions(as_matrix(numbers, "probabilities"))
        order = _order_at_prediction(schema, probabilities, named_classes)
    matrix = _in_class_order(numbers, order, logits, schema.columns)
    if order is None and schema.columns.order and not is_one_score(numbers):
        check_unnamed(matrix, schema.columns, schema.classes, named_classes)
    matrix = match_precision(matrix, schema.tied_precision)
    picker = RowPicker(matrix, nodes)
    parts: dict[str, Any] = {}
    if groups is not None:
        parts["known_groups"] = picker.groups(groups, schema.grouping)
    if schema.id_column is not None:
        require(ids is not None, "this predictor was calibrated with ids, so it needs ids=")
        parts["id_keys"] = picker.ids(ids)
    if schema.feature_columns:
        require(
            features is not None,
            f"this predictor needs features= with {', '.join(schema.feature_columns)}",
        )
        parts["features"] = picker.features(features, schema.feature_columns)
    return picker.rows(schema.classes, seed, edge_index, node_features, **parts)


def in_shared_groups(first: Rows, second: Rows) -> tuple[Rows, Rows]:
    """Code two lots of rows with one list of groups."""
    if first.groups.grouping == second.groups.grouping:
        return first, second
    theirs = matched_columns(second.groups.to_columns(), first.groups.grouping).values()
    pairs = zip(first.groups.to_columns().items(), theirs, strict=True)
    both = Groups.from_values({name: np.concatenate([a, b]) for (name, a), b in pairs})
    both = both.to(first.probabilities.device)
    return (
        replace(first, known_groups=both.take(slice(len(first)))),
        replace(second, known_groups=both.take(slice(len(first), None))),
    )


def _in_class_order(
    probabilities: Any, order: Sequence[int] | None, logits: bool, known: Columns | None = None
) -> Tensor:
    numbers = as_numbers(probabilities, "probabilities")
    if logits and numbers.dim() and len(numbers):
        check_logits(numbers.reshape(len(numbers), -1), known)
    # Ordered first, since a softmax sums in the order of its columns.
    return as_probabilities(reordered(numbers, order or None), logits)


def _order_at_prediction(schema: Schema, table: Any, named_classes: bool) -> Sequence[int] | None:
    if not hasattr(table, "columns"):
        return None
    found, known = column_classes(table), schema.columns
    # Where the calibration's columns were numbers in another order, 0, 1, ... are names too.
    names = found or tuple(map(str, table.columns))
    if known.order and set(names) == set(known.names):
        position = {name: column for column, name in enumerate(names)}
        return [position[known.names[column]] for column in known.order]
    order = column_order(table, schema.classes, "probabilities")
    if order is None and found and not named_classes:
        require(
            schema.classes == numbered_classes(len(found)),
            f"probabilities has the columns {listed(found)}, but calibration had "
            + listed(schema.classes),
        )
    return order
