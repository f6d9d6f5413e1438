"""One threshold for all groups, where a test shows that it keeps the gap.

Ranks would give each group its own, and so treat people differently without need.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from faircover.core.rates.bounds import Array
from faircover.core.rates.pairing import Partition
from faircover.plugin_api import Contrast, Counts, Criterion
from faircover.plugins.strategies.matched.controls import Control

# Steps in the share of rows under the threshold, around that of plain sets.
_STEPS = np.linspace(-0.15, 0.15, 61)
_CLEARLY_UNFAIR = 0.25
_SAME_SHARE, _MORE_UNEQUAL = 0.015, 1.2


@dataclass(frozen=True)
class SharedThresholds:
    """Each method takes ``cells``: the sorted keys of each group's cell."""

    control: Control
    criterion: Criterion
    partitions: Sequence[Partition]
    melded: bool

    def plan(self, cells: Sequence[Array], plain: float, sizes: Array, level: float) -> Array:
        """Thresholds near ``plain`` to test on cells of ``sizes``, the safest first.

        There are none if ``plain`` is clearly unfair, or if those cells could not show it fair.
        """
        if not (all(map(len, cells)) and sizes.all()):
            return np.empty(0)
        pooled, rows = np.concatenate(cells), np.array(list(map(len, cells)))
        share = float((pooled <= plain).mean())
        for contrast, counts, limit in self._families(hits_under(cells, plain), rows):
            low, high = contrast.rate_bounds(counts, _CLEARLY_UNFAIR)
            if contrast.widest(high, low) > limit:
                return np.empty(0)
        if not self._passes(np.rint(share * sizes), sizes, level):
            return np.empty(0)
        steps = np.unique(np.quantile(pooled, (share + _STEPS).clip(0, 1), method="lower"))
        steps = steps[np.isfinite(steps) & (steps >= self.control.atom)]
        expected = np.rint(hits_under(cells, steps) / rows * sizes)
        risks = [
            contrast.widest(*contrast.rate_bounds(counts, level)) / limit
            for contrast, counts, limit in self._families(expected, sizes)
        ]
        return np.asarray(steps[np.max(risks, axis=0).argsort(kind="stable")])

    def passed(self, thresholds: Array, cells: Sequence[Array], level: float) -> Array:
        """The thresholds before the first that fails."""
        sizes = np.array(list(map(len, cells)))
        for index, hits in enumerate(hits_under(cells, thresholds)):
            if not self._passes(hits, sizes, level):
                return thresholds[:index]
        return thresholds

    def _passes(self, hits: Array, sizes: Array, level: float) -> bool:
        return all(
            contrast.passes(counts, limit, level, self.melded)
            for contrast, counts, limit in self._families(hits, sizes)
        )

    def _families(self, hits: Array, sizes: Array) -> Iterator[tuple[Contrast, Counts, float]]:
        for comparison, counts in self.control.counts(hits, sizes):
            for partition in self.partitions:
                for family in partition.by_family(counts):
                    if len(family.rows) > 1:
                        yield comparison.contrast, family, self.criterion.limit(comparison)


def most_equal(ranks: Array, cells: Sequence[Array]) -> list[int]:
    """Which lists of ``ranks`` to keep: not those that move some group's rate further from one
    threshold for all than another list does, with about as many hits.
    """
    sizes = np.array(list(map(len, cells)))
    ranks = np.minimum(ranks, sizes)
    pooled = np.append(-np.inf, np.sort(np.concatenate(cells)))
    totals = ranks.sum(axis=1)
    moves = (np.abs(ranks - hits_under(cells, pooled[totals])) / sizes.clip(min=1)).max(axis=1)
    kept: list[int] = []
    for index in moves.argsort(kind="stable").tolist():
        near = np.abs(totals[kept] - totals[index]) <= _SAME_SHARE * sizes.sum()
        if not (near & (_MORE_UNEQUAL * moves[kept] < moves[index])).any():
            kept.append(index)
    return sorted(kept)


def hits_under(cells: Sequence[Array], thresholds: Array | float) -> Array:
    """The keys of each cell that are at most each threshold, with the groups last."""
    return np.array([cell.searchsorted(thresholds, side="right") for cell in cells]).T
