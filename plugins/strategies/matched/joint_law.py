"""The chance that thresholds chosen by rank leave too large a gap.

Among a cell's n scores, the true rate under the r-th smallest is Beta(r, n + 1 - r) whatever the
data, and independent of other groups'. Rank 0 stands for a rate of 0, and rank n + 1 for 1. Scores
may tie, so a threshold is placed somewhere from the rank r up to, but short of, r + window. Its
true rate then lies between the two Betas.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import betainc

from faircover.core.rates.bounds import Array

_POINTS, _FEWEST_POINTS, _DEVIATIONS = 128, 24, 5
_GRID_ENTRIES, _NEGLIGIBLE = 1024, 1e-5


def below(ranks: Array, sizes: Array, points: Array | float) -> Array:
    """P(the rate at each rank is at most ``points``)."""
    inside = betainc(ranks.clip(min=1), (sizes + 1 - ranks).clip(min=1), np.clip(points, 0, 1))
    return np.where(ranks <= 0, 1.0, np.where(ranks > sizes, np.greater_equal(points, 1), inside))


def miss_chance(
    ranks: Array, sizes: Array, windows: Array, ceiling: Callable[[Array], Array]
) -> float:
    """An upper bound on P(some rate exceeds ``ceiling`` of the lowest), for ranks from 1 to n.

    This is the joint law of all groups, not a sum over pairs. It adds up, over a grid of narrow
    strips, the chance that the lowest rate lies in a strip and every rate is below the ceiling of
    the strip's foot. Whatever the grid leaves out counts as a miss.
    """
    means = ranks / (sizes + 1)
    reach = _DEVIATIONS * np.sqrt(means * (1 - means) / (sizes + 2))
    foot = max(0.0, float((means - 1.2 * reach).min()))
    outside = (
        below(ranks, sizes, foot) + 1 - below(ranks + windows, sizes, ceiling(np.array([foot])))
    )
    if outside.sum() < _NEGLIGIBLE:  # one band holds every rate, which needs no grid
        return float(outside.sum())
    points = int(np.clip(_GRID_ENTRIES // len(sizes), _FEWEST_POINTS, _POINTS))
    start, end = (means - reach).min(), (means + reach).min()
    edges = np.linspace(max(0, start), min(1, end), points + 1)
    head, top = edges[1:, None], ceiling(edges[:-1])[:, None]
    under = below(ranks, sizes, edges[:, None])
    # Given the rate at r, the way from there to 1 holds n - r uniform points.
    window_fits = below(
        windows, sizes - ranks, np.where(top >= 1, 1, (top - head) / (1 - head + 1e-300))
    )
    in_strip = np.diff(under, axis=0) * window_fits
    within = np.maximum(below(ranks + windows, sizes, top) - under[:-1], in_strip)
    return float(1 - (within.prod(axis=1) - (within - in_strip).prod(axis=1)).sum())


def lowest_ranks(sizes: Array, least: float, costs: Array, level: float) -> Array:
    """The smallest ranks at which, with chance ``1 - level``, every rate is at least ``least``.

    A cell too small for any rank gets n + 1, and leaves its share of the level to the others.
    """
    ranks, able = sizes + 1, sizes > 0
    for _ in range(3):
        weights = able * costs / np.sqrt(sizes + 1) + 1e-300
        # The chances multiply, as the cells are independent.
        shares = able * -np.expm1(np.log1p(-level) * weights / weights.sum())
        low, ranks = np.zeros_like(sizes), sizes + 1
        while (ranks - low > 1).any():
            middle = (low + ranks + 1) // 2
            enough = below(middle, sizes, least - 1e-12) <= shares
            low, ranks = np.where(enough, low, middle), np.where(enough & able, middle, ranks)
            low = np.where(able, low, sizes)
        if (able == (ranks <= sizes)).all():
            break
        able = able & (ranks <= sizes)
    return ranks
