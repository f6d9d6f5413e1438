"""Sets written as one column ``in_<class>`` for each class."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faircover.core.data.columns import as_text, fold
from faircover.core.errors import InputError
from faircover.core.wording import listed
from faircover.files.columns.class_columns import (
    SET_PREFIX,
    SIZE_COLUMN,
    in_natural_order,
    prefixed,
    spellings_of,
)
from faircover.files.formats.reader import Chunk, TableReader

_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def read_marks(chunk: Chunk, columns: Sequence[str]) -> NDArray[np.bool_]:
    """The sets, ``(rows, columns)``."""
    # The usual marks are read at once, since there may be thousands of columns.
    cells = [chunk.frame[column] for column in columns]
    if cells and all(series.dtype == pl.String for series in cells):
        flat = pl.concat(cells)
        if ((ones := flat == "1") | (flat == "0")).all(ignore_nulls=False):
            return np.array(ones.to_numpy().reshape(len(columns), -1).T, order="C")
    sets = np.empty((len(chunk), len(columns)), bool)
    for position, column in enumerate(columns):
        marks = _marks(chunk, column)
        if marks.has_nulls():
            row = marks.is_null().arg_true()[0]
            cell = chunk.text(column)[row] or ""
            raise chunk.error(row, f"{column.strip()!r} must be 0 or 1, but is {cell!r}")
        sets[:, position] = marks.to_numpy()
    return sets


def _marks(chunk: Chunk, column: str) -> pl.Series:
    """True for 1, false for 0, and null for anything else."""
    cells = chunk.frame[column]
    if cells.dtype == pl.Boolean:
        return cells
    if cells.dtype.is_integer() and np.isin(whole := cells.to_numpy(), (0, 1)).all():
        return pl.Series(whole == 1)
    if cells.dtype == pl.String and ((ones := cells == "1") | (cells == "0")).all():
        return ones
    text = chunk.text(column)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False)
        words = text.str.to_lowercase().replace_strict(_WORDS, default=None)
        numbers = numbers.zip_with(numbers.is_not_null(), words)
    return (numbers == 1).set(((numbers != 0) & (numbers != 1)).fill_null(False), None)


def marked_classes(
    table: TableReader, label: str | None, taken: Collection[str], prefix: str
) -> list[str]:
    """The classes, told from other columns that merely start with ``in_``, such as ``in_debt``.

    A column of probabilities vouches for a class; so does a label; so does ``set_size``.
    """
    found = prefixed(table, SET_PREFIX, taken)
    vouched = spellings_of(list(prefixed(table, prefix, taken)), found) if prefix else []
    if len(vouched) >= 2 and None not in vouched:
        return list(in_natural_order({name: found[name] for name in vouched if name}))
    doubtful = list(found)
    for chunk in table.chunks():
        labels = {
            fold(as_text(value) or "") for value in (chunk.text(label).unique() if label else ())
        }
        doubtful = [name for name in doubtful if fold(name) not in labels]
        for name in doubtful:
            if _marks(chunk, found[name]).has_nulls():
                del found[name]
        doubtful = [name for name in doubtful if name in found]
        if not doubtful:
            return list(in_natural_order(found))
    if not label and len(found) == 2:
        return list(in_natural_order(found))
    return list(in_natural_order(_settle_by_size(table, found, doubtful)))


def _settle_by_size(
    table: TableReader, found: dict[str, str], doubtful: list[str]
) -> dict[str, str]:
    if size_column := table.lookup(SIZE_COLUMN):
        chunk = table.sample()
        sizes = chunk.text(size_column).cast(pl.Float64, strict=False).to_numpy()
        # The sets come after the input's own columns, so leave doubtful ones out from the left.
        marks = dict(zip(found, read_marks(chunk, list(found.values())).T, strict=True))
        total, kept = sum(marks.values(), np.zeros(len(chunk))), dict(found)
        for name in doubtful:
            if (total == sizes).all():
                break
            total -= marks[name]
            del kept[name]
        if (total == sizes).all():
            return kept
    raise InputError(
        f"no row of {table.path} has the label {listed(doubtful)}, so "
        f"{listed([found[name] for name in doubtful])} may be no part of the sets. Name the "
        "classes with --class"
    )
