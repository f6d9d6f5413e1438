"""Columns that number the rows. In a table sorted by label, such a feature gives the label away."""

import numpy as np
from scipy.special import gammaln, pdtr

from faircover.core.rates.bounds import Array

_LEAST_ROWS = 20
_BY_CHANCE = 1e-6
_CONCLUSIVE = 1e-4
# Of the changes of label that a random order has, the share that sorted rows may still show.
_STRAY = 0.01
_LARGEST_EXACT = 2**53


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
