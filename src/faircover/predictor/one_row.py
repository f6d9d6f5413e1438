"""One row given as plain values, and a short way to check it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from faircover.core.data.columns import as_array
from faircover.core.data.groups import Groups
from faircover.core.data.rows import Rows
from faircover.core.errors import InputError, require
from faircover.core.warnings import collecting
from faircover.core.wording import listed
from faircover.inputs.arrays import as_id_keys, as_probabilities
from faircover.inputs.bands import banded
from faircover.inputs.classes import NamedColumns, column_classes, column_order
from faircover.inputs.groups import in_known_groups
from faircover.inputs.schema import Schema
from faircover.predictor.calibration import Calibration

_MOST_REMEMBERED = 4096
_SUM_SLACK = 0.005


def one_row(probabilities: Any, schema: Schema, logits: bool) -> Any:
    """The probabilities as a table of one row, if they are the plain values of a single row."""
    if hasattr(probabilities, "iloc") and probabilities.ndim == 1:
        # A row of a data frame has the classes for its index, and a column has not.
        names = list(probabilities.index[: len(schema.classes) + 1])
        own = NamedColumns(probabilities.to_numpy()[None], names)
        if len(names) == len(schema.classes) and _names_classes(own, schema):
            return own
        if len(schema.classes) == 2 and isinstance(probabilities.name, str):
            return None
    if isinstance(probabilities, Mapping):
        row = NamedColumns(np.array([list(probabilities.values())]), list(map(str, probabilities)))
        require(
            column_order(row, schema.classes, "probabilities"),
            f"probabilities must name the classes {listed(schema.classes)}",
        )
        return row
    if isinstance(probabilities, list | tuple):
        if not probabilities or hasattr(probabilities[0], "__len__"):
            return None
    elif getattr(probabilities, "ndim", len(getattr(probabilities, "shape", ()))) > 1:
        return None
    values = np.atleast_1d(as_array(probabilities))
    count = len(schema.classes)
    if np.ndim(probabilities) == 0:
        return values[None]
    if len(values) != count or (count == 2 and schema.columns.one_score):
        return None
    # Two numbers could also be the scores of two rows, but those would hardly sum to 1.
    if count == 2 and not logits and not abs(np.sum(values) - 1) <= 0.01:
        return None
    return values[None]


def _names_classes(row: NamedColumns, schema: Schema) -> bool:
    found = set(column_classes(row) or ()) if all(isinstance(c, str) for c in row.columns) else None
    return found in (set(schema.classes), set(schema.columns.names))


@dataclass
class QuickRows:
    """Makes ``Rows`` of one plainly good row. Anything else is left to the full checks.

    Those also read each group, which is then remembered.
    """

    fitted: Calibration
    _groups: dict[tuple[Any, ...], Groups] = field(default_factory=dict)

    def __post_init__(self) -> None:
        schema = self.fitted.schema
        in_order = list(schema.columns.order) == sorted(schema.columns.order)
        special = schema.feature_columns or schema.population or schema.tied_precision
        needs_graph = self.fitted.score.needs_graph or self.fitted.strategy.needs_graph
        self._applies = in_order and not special and not needs_graph

    def read(self, given: Any, groups: Any, ids: Any) -> tuple[Rows, bool] | None:
        """The row, and whether it came bare and not as a table of one."""
        fitted, schema = self.fitted, self.fitted.schema
        small = isinstance(given, np.ndarray) and given.size <= len(schema.classes)
        values = given.tolist() if small or isinstance(given, np.floating) else given
        bare = not (type(values) is list and len(values) == 1)
        values = values if bare else values[0]
        values = [values] if type(values) is float else values
        if not (self._applies and type(values) is list and all(type(v) is float for v in values)):
            return None
        if len(values) == 1 and len(schema.classes) == 2:
            if fitted.settings.logits:
                return None
            values = [1 - values[0], values[0]]
        elif len(values) != len(schema.classes) or (bare and schema.columns.one_score):
            return None
        if fitted.settings.logits and math.isfinite(sum(values)):
            table = as_probabilities(np.array([values]), logits=True)
        elif (
            not fitted.settings.logits
            and min(values) >= 0
            and max(values) <= 1
            and abs(sum(values) - 1) <= _SUM_SLACK
        ):
            table = torch.from_numpy(np.array([values]))
        else:
            return None
        coded = self._group(groups) if fitted.groups_at_prediction else None
        has_id = schema.id_column is not None and type(ids) in (str, int) and str(ids).strip()
        keys = as_id_keys(ids) if has_id else None
        if (coded is None) == fitted.groups_at_prediction:
            return None
        if schema.id_column is not None and keys is None:
            return None
        return Rows(table, schema.classes, fitted.settings.seed, None, coded, keys), bare

    def _group(self, groups: Any) -> Groups | None:
        grouping = self.fitted.schema.grouping
        if type(groups) is np.ndarray and groups.shape == (1,):
            groups = groups.tolist()
        plain = groups[0] if type(groups) is list and len(groups) == 1 else groups
        items = tuple(plain.items()) if type(plain) is dict else ((None, plain),)
        if grouping is None or not all(
            isinstance(v, str | int | float | np.generic) for _, v in items
        ):
            return None
        # With the types, since True equals 1 and is another group.
        key = tuple((name, type(value), value) for name, value in items)
        if key not in self._groups:
            try:
                with collecting(withhold=True) as warnings:
                    coded = in_known_groups(banded(groups, self.fitted.settings.bands), grouping)
                    known = len(coded.codes) == 1
            except InputError:
                return None
            if warnings or not known:
                return None
            if len(self._groups) >= _MOST_REMEMBERED:
                self._groups = {}
            self._groups[key] = coded
            return coded
        return self._groups.get(key)
