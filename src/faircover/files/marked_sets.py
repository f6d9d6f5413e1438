"""Sets written as one column ``in_<class>`` for each class."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faircover.core.columns import as_text, fold
from faircover.core.display import listed
from faircover.core.errors import warn
from faircover.files.class_columns import (
    SET_PREFIX,
    SIZE_COLUMN,
    in_natural_order,
    prefixed,
    spellings_of,
)
from faircover.files.table import Batch, Table

_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def read_marks(batch: Batch, columns: Sequence[str]) -> NDArray[np.bool_]:
    """The sets, ``(rows, columns)``."""
    sets = np.empty((len(batch), len(columns)), bool)
    for position, column in enumerate(columns):
        marks = _marks(batch, column)
        if marks.has_nulls():
            row = marks.is_null().arg_true()[0]
            cell = batch.text(column)[row] or ""
            raise batch.error(row, f"{column.strip()!r} must be 0 or 1, but is {cell!r}")
        sets[:, position] = marks.to_numpy()
    return sets


def _marks(batch: Batch, column: str) -> pl.Series:
    """True for 1, false for 0, and null for anything else."""
    cells = batch.frame[column]
    if cells.dtype == pl.String and ((ones := cells == "1") | (cells == "0")).all():
        return ones
    text = batch.text(column)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False)
        words = text.str.to_lowercase().replace_strict(_WORDS, default=None)
        numbers = numbers.zip_with(numbers.is_not_null(), words)
    return (numbers == 1).set(((numbers != 0) & (numbers != 1)).fill_null(False), None)


def marked_classes(table: Table, label: str, taken: Collection[str], prefix: str) -> list[str]:
    """The classes, told from other columns that merely start with ``in_``, such as ``in_debt``.

    A column of probabilities vouches for a class; so does a label; so does ``set_size``.
    """
    found = prefixed(table, SET_PREFIX, taken)
    vouched = spellings_of(list(prefixed(table, prefix, taken)), found) if prefix else []
    if len(vouched) >= 2 and None not in vouched:
        return list(in_natural_order({name: found[name] for name in vouched if name}))
    doubtful = list(found)
    for batch in table.batches():
        labels = {fold(as_text(value) or "") for value in batch.text(label).unique()}
        doubtful = [name for name in doubtful if fold(name) not in labels]
        for name in [name for name in doubtful if _marks(batch, found[name]).has_nulls()]:
            doubtful.remove(name)
            del found[name]
        if not doubtful:
            return list(in_natural_order(found))
    return list(in_natural_order(_settle_by_size(table, found, doubtful)))


def _settle_by_size(table: Table, found: dict[str, str], doubtful: list[str]) -> dict[str, str]:
    if size_column := table.lookup(SIZE_COLUMN):
        batch = next(table.batches())
        sizes = batch.text(size_column).cast(pl.Float64, strict=False).to_numpy()
        # The sets come after the input's own columns, so leave doubtful ones out from the left.
        for count in range(len(doubtful) + 1):
            kept = {name: found[name] for name in found if name not in doubtful[:count]}
            if (read_marks(batch, list(kept.values())).sum(axis=1) == sizes).all():
                return kept
    warn(
        f"no row of {table.path} has the label {listed(doubtful)}, yet "
        f"{listed([found[name] for name in doubtful])} counted as part of the sets. If that is "
        "wrong, name the classes with --class"
    )
    return found
