"""Arithmetic in a fixed order, on arrays with the rows last.

Matrix products and ``sum`` pick their order by the shape of the batch, which would change the
last bit of a score, and now and then a set.
"""

from collections.abc import Iterable

import numpy as np

from faircover.core.rates.bounds import Array


def total(parts: Iterable[Array]) -> Array:
    return np.asarray(sum(parts, 0.0))


def combine(weights: Array, columns: Iterable[Array]) -> Array:
    """``weights @ columns``, where ``weights`` is a vector or a matrix."""
    return total(w[..., None] * column for w, column in zip(weights.T, columns, strict=True))


def softmax(logits: Array) -> Array:
    """Over the first axis."""
    odds = np.exp(np.ascontiguousarray(logits - logits.max(axis=0)))
    shares: Array = odds / total(odds)
    return shares
