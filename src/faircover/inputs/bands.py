"""Groups that are bands of a number, such as age."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faircover.core.data.columns import MISSING_MARKERS, as_text, factorize, first_row, fold
from faircover.core.data.groups import group_columns, is_unnamed
from faircover.core.errors import InputError, RowError, require

Bands = Mapping[str, Sequence[float]]
"""For a sensitive column, the numbers at which a new band starts."""


def check_bands(bands: Bands | None) -> dict[str, list[float]]:
    """The bands as JSON values."""
    try:
        checked = {str(name): list(map(float, cuts)) for name, cuts in (bands or {}).items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"bands must give numbers for each column, as in {{'age': [25, 40]}}, not {bands!r}"
        ) from error
    for name, cuts in checked.items():
        require(
            cuts and all(map(math.isfinite, cuts)) and all(a < b for a, b in pairwise(cuts)),
            f"the bands of {name!r} must be finite numbers in rising order, got {cuts}",
        )
    return checked


def band_names(cuts: Sequence[float]) -> list[str]:
    """
    >>> band_names([25, 40.5])
    ['< 25', '25 to < 40.5', '>= 40.5']
    """
    texts = [as_text(cut) for cut in cuts]
    return [f"< {texts[0]}", *(f"{a} to < {b}" for a, b in pairwise(texts)), f">= {texts[-1]}"]


def cuts_for(column: str, bands: Bands) -> Sequence[float] | None:
    return next((cuts for name, cuts in bands.items() if fold(name) == fold(column)), None)


def float32_edges(cuts: Sequence[float]) -> dict[float, float]:
    """A float32 arrives as it is written, or as the double that it equals. Where a cut would part
    the two, this gives one of them and the number that it counts as.

    >>> float32_edges([0.5, 0.7]), float32_edges([0.20000000298023224])
    ({0.699999988079071: 0.7}, {0.2: 0.20000000298023224})
    """
    with np.errstate(over="ignore"):
        pairs = [(float(near), float(as_text(near) or "nan")) for near in np.array(cuts, "f4")]
    return dict(
        (short, wide) if wide == cut else (wide, short)
        for cut, (wide, short) in zip(cuts, pairs, strict=True)
        if (wide >= cut) != (short >= cut)
    )


def banded(groups: Any, bands: Bands, *, required: bool = True) -> Any:
    """``groups`` with each number replaced by its band. Unless ``required``, a column may lack."""
    if not bands or groups is None:
        return groups
    table = group_columns(groups)
    if len(table) == len(bands) and all(map(is_unnamed, table)):
        table = dict(zip(bands, table.values(), strict=True))
    absent = [name for name in bands if fold(name) not in map(fold, table)]
    require(
        not (absent and required),
        f"bands names {', '.join(absent)}, but the columns of groups are {', '.join(table)}",
    )
    return {
        name: column if (cuts := cuts_for(name, bands)) is None else _in_bands(name, column, cuts)
        for name, column in table.items()
    }


def _in_bands(name: str, column: NDArray[Any], cuts: Sequence[float]) -> NDArray[np.object_]:
    """A missing number stays missing, and a band's own name stays as it is."""
    codes, distinct = factorize(column)
    names, edges = band_names(cuts), float32_edges(cuts)
    found: list[str | None] = []
    bad = np.zeros(len(distinct), bool)
    for position, text in enumerate(map(as_text, distinct)):
        if text is None or fold(text) in MISSING_MARKERS or text in names:
            found.append(text if text in names else None)
            continue
        try:
            number = _number(text)
            found.append(names[np.searchsorted(cuts, edges.get(number, number), side="right")])
        except ValueError:
            bad[position] = True
    if bad.any():
        row = first_row(bad[codes])
        problem = f"{name!r} is cut into bands, but holds {column[row]!r}, which is no plain number"
        raise RowError("groups", row, problem, f"{name} is not a number", bad[codes])
    return np.array(found, object)[codes]


def _number(text: str) -> float:
    """A comma is a decimal mark, unless three digits follow and it could set off thousands."""
    whole, comma, rest = text.partition(",")
    number = float(f"{whole}.{rest}" if comma and len(rest) != 3 else text)
    if math.isnan(number):  # such as -nan, which would sort into the highest band
        raise ValueError(text)
    return number
