"""The feature columns of a table of nodes: encoded afresh, or as an earlier table's were."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import gammaln, pdtr
from torch import Tensor

from faircover.core.data.columns import fold
from faircover.core.errors import InputError, require
from faircover.core.rates.bounds import Array
from faircover.files.columns.numbers import MISSING, read_feature
from faircover.files.formats.reader import Chunk
from faircover.plugins.datasets.shared.features import Encoding, OneHot

_ID_NAME = re.compile(r"\(column \d+\)|unnamed: \d+|index|__index_level_\d+__|(.*[ _.])?id")
_LEAST_ROWS = 20
_BY_CHANCE = 1e-6
_CONCLUSIVE = 1e-4
# Of the changes of label that a random order has, the share that sorted rows may still show.
_STRAY = 0.01
_LARGEST_EXACT = 2**53


def read_features(
    chunk: Chunk, columns: Sequence[str], labels: Tensor, keep: Sequence[str] = ()
) -> tuple[pl.DataFrame, list[str]]:
    """The feature columns, and notes. Ids are left out, unless they are in ``keep``."""
    features, ids = [], []
    for column in columns:
        checked = column not in keep
        if checked and _named_as_id(chunk, column):
            ids.append(column)
            continue
        feature = _feature(chunk, column)
        checked &= feature.dtype.is_numeric()
        if checked and numbers_the_rows(feature.to_numpy()):
            ids.append(column)
            continue
        require(
            not (checked and gives_away(feature.to_numpy(), labels.numpy())),
            f"the rows of {chunk.table.path} are sorted by label, and {feature.name!r} follows "
            "their order, so a model would read the label from it. If it is a serial number, "
            "name it with --drop. If it is a real feature, name it with --keep",
        )
        features.append(feature)
    return pl.DataFrame(features), [f"Left out as ids: {', '.join(ids)}."] * bool(ids)


def read_features_as(chunk: Chunk, encoding: Encoding) -> pl.DataFrame:
    """The columns that the ``encoding`` of another table names, which this one must have."""
    features = []
    for known in encoding:
        column = chunk.table.find(known.name, "a feature that the model was trained on")
        feature = chunk.text(column) if isinstance(known, OneHot) else _numbers(chunk, column)
        features.append(feature.alias(known.name))
    return spelled_as(pl.DataFrame(features), encoding)


def spelled_as(table: pl.DataFrame, encoding: Encoding) -> pl.DataFrame:
    """The columns of ``encoding``, with each category in the spelling that it has there."""
    features = []
    for known in encoding:
        feature, is_text = table.get_column(known.name, default=None), isinstance(known, OneHot)
        if feature is None or not (
            is_text or feature.dtype.is_numeric() or feature.dtype == pl.Boolean
        ):
            raise InputError(
                f"the feature {known.name!r} is missing, or is not of the kind, numbers or "
                "categories, that the model was trained on"
            )
        if isinstance(known, OneHot):
            names = pl.Series(known.values, dtype=pl.String).drop_nulls()
            text = feature.cast(pl.String)
            spelled = _category(text).replace(dict(zip(_category(names), names, strict=True)))
            feature = text.zip_with(text.is_in(names.to_list()).fill_null(False), spelled)
        features.append(feature)
    return pl.DataFrame(features)


def read_plain_features(chunk: Chunk, columns: Sequence[str]) -> Array:
    """Columns of numbers as they stand, for a model that was trained on a matrix."""
    matrix = np.stack([_numbers(chunk, column).to_numpy() for column in columns], axis=1)
    for row, column in np.argwhere(~np.isfinite(matrix))[:1]:
        raise chunk.error(int(row), f"{columns[column].strip()!r} is empty or infinite; impute it")
    return matrix


def _named_as_id(chunk: Chunk, column: str) -> bool:
    named_so = _ID_NAME.fullmatch(fold(column)) is not None
    return named_so and chunk.frame[column].n_unique() == len(chunk)


def _feature(chunk: Chunk, column: str) -> pl.Series:
    feature = read_feature(chunk, column).alias(column.strip())
    return _category(feature) if feature.dtype == pl.String else feature


def _category(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")


def _numbers(chunk: Chunk, column: str) -> pl.Series:
    feature = read_feature(chunk, column)
    if feature.dtype != pl.String:
        return feature
    filled = ~feature.str.to_lowercase().is_in(MISSING).fill_null(True)
    if not filled.any():
        return pl.Series([None] * len(chunk), dtype=pl.Float64)
    words = filled & feature.str.replace(",", ".").cast(pl.Float64, strict=False).is_null()
    row = (words if words.any() else filled).arg_true()[0]
    raise chunk.error(
        row, f"{column.strip()!r} holds {feature[row][:60]!r}, but the model needs numbers there"
    )


def numbers_the_rows(values: Array) -> bool:
    """Whether ``values`` count the rows: from any start, in any step or order, even with gaps.

    Measurements repeat. Whole numbers that fill much of their range, and never repeat, are labels.

    >>> numbers_the_rows(np.arange(50)[::-1] * 10 + 1000), numbers_the_rows(np.arange(50) ** 3)
    (True, False)
    """
    present = _present(values)
    if present is None:
        return False
    steps = np.diff(np.sort(present))
    if steps.min() <= 0:
        return False
    if not _whole(present):
        return bool(np.allclose(steps, steps.mean(), rtol=0.05, atol=0))
    places = float(steps.sum() / np.gcd.reduce(steps.astype(np.int64)) + 1)
    count = len(present)
    if places > count**2:  # a repeat is unlikely anyway, and gammaln would lose the difference
        return False
    no_repeat = gammaln(places + 1) - gammaln(places - count + 1) - count * np.log(places)
    return bool(no_repeat < np.log(_BY_CHANCE))


def gives_away(values: Array, labels: Array) -> bool:
    """Whether ``values`` tell the ``labels`` only because the rows were sorted and then numbered.

    Rows may also be sorted by a real feature. So unless the values are plain row numbers, the
    labels must come in unbroken blocks, which a measurement with any noise does not give.
    """
    present = _present(values)
    if present is None:
        return False
    steps, numbered = np.diff(present), numbers_the_rows(values)
    in_order = ((steps >= 0).all() or (steps <= 0).all()) and (steps != 0).mean() > 0.5
    known = np.isfinite(values) & (labels >= 0)
    if not (in_order or numbered) or known.sum() < _LEAST_ROWS:
        return False
    ordered = labels[known] if in_order else labels[known][values[known].argsort()]
    _, counts = np.unique(ordered, return_counts=True)
    changes, rows = int((ordered[1:] != ordered[:-1]).sum()), len(ordered)
    by_chance = rows - float((counts**2).sum()) / rows
    most = by_chance / 2 if in_order and numbered else len(counts) - 1 + _STRAY * by_chance
    # A stray label makes two changes.
    return changes <= most and bool(pdtr(changes // 2, by_chance / 2) < _CONCLUSIVE)


def _present(values: Array) -> Array | None:
    """The numbers, unless they are too few to judge by."""
    present: Array = values[np.isfinite(values)].astype(np.float64)
    return present if len(present) >= max(_LEAST_ROWS, 0.9 * len(values)) else None


def _whole(values: Array) -> bool:
    return bool((values == np.floor(values)).all() and np.abs(values).max() < _LARGEST_EXACT)
