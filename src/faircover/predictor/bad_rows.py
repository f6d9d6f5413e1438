"""Batches in which some rows cannot be predicted, and are referred with the reason."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from faircover.core.data.columns import as_array, as_column
from faircover.core.data.groups import group_columns
from faircover.core.errors import RowError, require
from faircover.core.warnings import warn
from faircover.inputs.arrays import as_features


@dataclass(frozen=True)
class Served:
    """Each row's set, its decision, and for a row that could not be predicted, the reason."""

    sets: NDArray[np.bool_]
    decisions: NDArray[np.object_]
    reasons: NDArray[np.object_]


def refers_bad_rows(on_bad_row: str) -> bool:
    if on_bad_row not in ("error", "refer"):
        require(False, f"on_bad_row must be 'error' or 'refer', not {on_bad_row!r}")
    return on_bad_row == "refer"


def referring_bad_rows(
    predict: Callable[..., NDArray[np.bool_]], classes: int, probabilities: Any, **inputs: Any
) -> tuple[NDArray[np.bool_], NDArray[np.object_]]:
    """The sets and the reasons. A row that ``predict`` refuses gets the full set."""
    count = len(probabilities)
    sets, reasons = np.ones((count, classes), bool), np.full(count, None, object)
    unread = _not_numbers(probabilities)
    reasons[unread], good = "a score is not a number", np.flatnonzero(~unread)
    while len(good):
        own = {name: _take(name, value, good, count) for name, value in inputs.items()}
        try:
            sets[good] = predict(_take("probabilities", probabilities, good, count), **own)
            break
        except RowError as error:
            if error.mask is None or inputs.get("nodes") is not None:
                raise
            reasons[good[error.mask]], good = error.reason, good[~error.mask]
    return sets, reasons


def _not_numbers(probabilities: Any) -> NDArray[np.bool_]:
    """The rows with text for a score; none if all have some, since then the table is at fault."""

    def is_text(row: Any) -> bool:
        try:
            np.asarray(row, float)
        except (TypeError, ValueError):
            return True
        return False

    none = np.zeros(len(probabilities), bool)
    if isinstance(probabilities, Tensor) or not is_text(probabilities):
        return none
    found = np.array([is_text(row) for row in np.asarray(probabilities, object)])
    return none if found.all() else found


def warn_of_bad_rows(reasons: Counter[str], rows: int) -> None:
    if reasons:
        each = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())
        warn("bad_rows", f"{reasons.total():,} of {rows:,} rows were referred unread: {each}")


def _take(argument: str, values: Any, rows: NDArray[np.int64], count: int) -> Any:
    if values is None or len(rows) == count:
        return values
    if argument == "probabilities":
        if hasattr(values, "iloc"):
            return values.iloc[rows]
        return as_array(values)[rows] if isinstance(values, list | tuple) else values[rows]
    if argument == "ids" and not isinstance(values, Mapping):
        return as_column(values, argument)[rows]
    named = isinstance(values, Mapping) or hasattr(values, "columns")
    if argument == "features" and not named:
        return as_array(values)[rows]
    columns = as_features(values) if argument == "features" else group_columns(values)
    return {name: column[rows] for name, column in columns.items()}
