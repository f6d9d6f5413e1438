"""The smallest threshold at which some rows' own gap is within the closeness."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from faircover.core.rates.bounds import Array
from faircover.core.rates.contrast import ROUNDING
from faircover.plugin_api import Counts
from faircover.plugins.strategies.certification.curves import Curve

_PIECES = 32


def smallest_acceptable(curves: Sequence[Curve], floor: float, *, for_new_row: bool) -> float:
    """The smallest threshold from ``floor`` up that every curve accepts, or infinity.

    ``for_new_row`` widens each rate to its range for one more row (Vadlamani et al. 2025). The gap
    is not monotone, so this cannot bisect. Each curve in turn moves the threshold to the next one
    that it accepts, which skips nothing that all accept, until none moves it.
    """
    if not all(len(cell) for curve in curves for cell in curve.cells):
        return math.inf
    searches = [_Search(curve, for_new_row) for curve in curves]
    threshold, agreed, turn = floor, 0, 0
    while agreed < len(curves) and threshold < math.inf:
        accepted = searches[turn % len(curves)].next_acceptable(threshold)
        agreed = agreed + 1 if accepted == threshold else 1
        threshold, turn = accepted, turn + 1
    return threshold


class _Search:
    """Branch and bound over the thresholds at which one curve's counts change."""

    def __init__(self, curve: Curve, for_new_row: bool) -> None:
        self.curve, self.for_new_row = curve, for_new_row
        self._steps: Array | None = None

    def next_acceptable(self, start: float) -> float:
        if self._accepts(self.curve.counts(np.array([start])))[0]:
            return start
        if self._steps is None:
            steps = np.concatenate(self.curve.wholes)
            self._steps = np.sort(steps[steps > start])
        return self._first(self._steps[self._steps.searchsorted(start, side="right") :])

    def _first(self, steps: Array) -> float:
        if len(steps) <= _PIECES**2:
            accepted = self._accepts(self.curve.counts(steps))
            return float(steps[accepted.argmax()]) if accepted.any() else math.inf
        edges = np.linspace(0, len(steps) - 1, _PIECES + 1).astype(int)
        counts = self.curve.counts(steps[edges])
        for piece in np.flatnonzero(self._may_accept(counts)):
            if (found := self._first(steps[edges[piece] : edges[piece + 1] + 1])) < math.inf:
                return found
        return math.inf

    def _ends(self, counts: Counts) -> tuple[Array, Array]:
        contrast = self.curve.comparison.contrast
        return contrast.rate_range(counts) if self.for_new_row else (contrast.rates(counts),) * 2

    def _accepts(self, counts: Counts) -> Array:
        contrast = self.curve.comparison.contrast
        gaps = contrast.range_gap(counts) if self.for_new_row else contrast.gap(counts)
        return np.asarray(gaps <= self.curve.closeness + ROUNDING)

    def _may_accept(self, counts: Counts) -> Array:
        """For each piece between two edges: whether its most favourable counts are acceptable."""
        corners = [
            self._ends(replace(counts, hits=counts.hits[own], group_hits=counts.group_hits[whole]))
            for own in (slice(-1), slice(1, None))
            for whole in (slice(-1), slice(1, None))
        ]
        lows, highs = np.array(corners).swapaxes(0, 1)
        best = lows.max(axis=0).min(axis=-1), highs.min(axis=0).max(axis=-1)
        gaps = self.curve.comparison.contrast.spread(*best)
        return np.asarray(~(gaps > self.curve.closeness + ROUNDING))
