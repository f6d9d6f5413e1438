"""Columns of user values, such as labels, groups and ids, read as text."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from faircover.core.errors import InputError

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}|([+-]?\d+)\.0{4,}")
MISSING_MARKERS = frozenset(
    {"na", "n/a", "n.a.", "nan", "null", "<na>", "(null)", "\\n", "nat", "?", "-", "--", "."}
    | {"#n/a", "#na", "#null!", "#value!", "#ref!", "#div/0!", "#name?", "#num!"}
)
"""How R, SAS, SQL, pandas and spreadsheets write a missing value, in lower case."""


class Verbatim(str):
    """A word such as ``NA`` that the user, or a calibration, has shown to be a real value."""


def as_array(values: Any) -> NDArray[Any]:
    """A NumPy array of a tensor, a list, a series or a data frame, with no value changed."""
    if isinstance(values, torch.Tensor):
        tensor = values.detach().cpu()
        # NumPy has no bfloat16.
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if isinstance(values, list | tuple):
        # NumPy would turn the NaN of ["f", NaN] into the text "nan".
        plain = np.array(values, dtype=object)
        numbers = all(isinstance(value, int) for value in plain.flat)
        return np.array(values) if numbers else plain
    return np.asarray(values)


def as_column(values: Any, argument: str) -> NDArray[Any]:
    """One value a row; a table of one column counts, and so does one row's plain value."""
    array = np.atleast_1d(as_array(values))
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{argument} must hold one value a row, but has shape {array.shape}")
    return array


def as_text(value: Any) -> str | None:
    """A value as people read it, with ``1.0`` written ``1``; None when it is missing.

    >>> [as_text(value) for value in (" NA ", 1.0, "2.0", float("nan"), "")]
    ['NA', '1', '2', None, None]
    """
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, torch.Tensor):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode()
    if not isinstance(value, str):
        try:
            if value is None or value != value:
                return None
        except TypeError:  # pandas' NA has no truth value
            return None
        if isinstance(value, float | np.floating) and float(value).is_integer():
            return str(int(value))
    text = str(value).strip()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return (whole[1] or whole[2] if whole else text) or None


def fold(text: str) -> str:
    """The key under which spellings that differ only by case, spaces or Unicode form meet."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def is_marker(text: str) -> bool:
    return fold(text) in MISSING_MARKERS and not isinstance(text, Verbatim)


def missing_markers(texts: Collection[str]) -> list[str]:
    """Those of a column's values that look like a missing one.

    >>> missing_markers(["F", "M", "NA"]), missing_markers(["EU", "NA"])
    (['NA'], [])
    """
    markers = [text for text in texts if is_marker(text)]
    others = [text for text in texts if text not in markers]
    # Among codes of two capitals NA is North America or Namibia, and beside + a dash is a minus.
    if all(re.fullmatch("[A-Z]{2}", text) for text in others):
        markers = [text for text in markers if text != "NA"]
    return [text for text in markers if text.strip("-") or "+" not in others]


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort with 2 before 10, and the band ``< 25`` before the other bands."""

    def key(name: str) -> tuple[bool, list[tuple[int, str]], str]:
        parts = re.split(r"(\d+)", name.casefold())
        pieces = [(len(p) if i % 2 else 0, p) for i, p in enumerate(parts)]
        return not name.startswith("< "), pieces, name

    return sorted(names, key=key)


def factorize(column: NDArray[Any]) -> tuple[NDArray[np.int64], list[Any]]:
    """Number the distinct values of a column: ``values[codes[i]]`` is ``column[i]``."""
    if column.dtype.kind in "iu" and len(column) and column.min() >= 0 and column.max() < 2**16:
        column = column.astype(np.int64, copy=False)
        present = np.bincount(column) > 0
        codes = column if present.all() else (np.cumsum(present) - 1)[column]
        return codes, np.flatnonzero(present).tolist()
    if column.dtype.kind in "biuf":
        distinct, codes = np.unique(column, return_inverse=True)
        return codes, list(distinct)
    items = column.tolist()
    try:
        position = {value: code for code, value in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise InputError(f"each row must hold one plain value, but found an {error}") from error
    return np.fromiter(map(position.__getitem__, items), np.int64, len(items)), list(position)


def first_row(mask: NDArray[np.bool_] | torch.Tensor) -> int:
    """The position of the first True."""
    return int(as_array(mask).argmax())
