"""The user's further columns as numbers, by a coding learned on the tuning rows."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from faircover.core.data.columns import as_text, factorize, fold
from faircover.core.rates.bounds import Array

_MOST_LEVELS = 32
_FEWEST_ROWS = 10  # rarer values teach nothing, and might identify a person in the saved file
_MOST_CODES = 12
_FARTHEST = 5.0

Coding = dict[str, dict[str, Any]]


def learn_coding(features: Mapping[str, Array]) -> Coding:
    """For each column, its common ``levels`` and, if it holds numbers, their centre and spread."""
    coding: Coding = {}
    for name, column in sorted(features.items()):
        numbers, texts = _numbers(column), _texts(column)
        counts = Counter(texts.tolist())
        known = numbers[~np.isnan(numbers)]
        numeric = len(known) >= max(_FEWEST_ROWS, 0.9 * (len(column) - counts[""]))
        # A few whole numbers may be codes with no order.
        if numeric and (len(counts) > _MOST_CODES or (known % 1).any()):
            counts.clear()
        common = sorted(counts, key=lambda text: (-counts[text], text))[:_MOST_LEVELS]
        coding[name] = {"levels": [text for text in common if counts[text] >= _FEWEST_ROWS]}
        if numeric:
            coding[name] |= {"centre": float(known.mean()), "spread": float(known.std()) or 1.0}
    return coding


def encode(features: Mapping[str, Array], coding: Coding) -> list[Array]:
    """Columns of numbers. Among numbers, anything else is missing; new text matches no level."""
    encoded = []
    for name, code in sorted(coding.items()):
        if code["levels"]:
            texts = _texts(features[name])
            encoded += [(texts == level).astype(float) for level in code["levels"]]
        if "centre" in code:
            scaled = (_numbers(features[name]) - code["centre"]) / code["spread"]
            encoded += [np.nan_to_num(scaled).clip(-_FARTHEST, _FARTHEST), 1.0 * np.isnan(scaled)]
    return encoded


def _texts(column: Array) -> Array:
    codes, values = factorize(column)
    texts: Array = np.array([fold(as_text(value) or "") for value in values], object)[codes]
    return texts


def _numbers(column: Array) -> Array:
    """NaN for what is not a finite number.

    Rounded to float32, so that such a column keeps its values on a trip through a text file.
    """
    if column.dtype.kind not in "iuf":
        codes, values = factorize(column)
        column = np.array([_number(as_text(value)) for value in values])[codes]
    with np.errstate(over="ignore"):
        numbers = column.astype(float).astype(np.float32).astype(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return math.nan
