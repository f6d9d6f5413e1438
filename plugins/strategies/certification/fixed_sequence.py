"""Learn then Test (Angelopoulos et al. 2021) for the gap: tests in an order fixed beforehand."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from faircover.core.rates.bounds import Array
from faircover.plugins.strategies.certification.curves import Curve

_STEPS_AT_ONCE = 32


def fallback_procedure(
    levels: Array, passes: Callable[[slice, Array], Array], draws: int = 1
) -> Array:
    """The level at which each step was certified, and 0 if it was not: ``(draws, steps)``.

    A step with a positive entry in ``levels`` is a start. One that passes hands its level to the
    next; one that fails loses it, and testing resumes at the next start (Wiens 2003). So the chance
    that any step with too large a gap passes is at most the sum of ``levels``.

    ``passes(steps, level)`` tests a run of steps, at one level for each draw. It may stop at the
    first failure. A real certificate has one draw, and a power simulation many.
    """
    reached, carried = np.zeros((draws, len(levels))), np.zeros(draws)
    starts = np.flatnonzero(levels).tolist()
    for start, stop in zip(starts, [*starts[1:], len(levels)], strict=False):
        carried = carried + levels[start]
        passed = np.logical_and.accumulate(passes(slice(start, stop), carried), axis=1)
        reached[:, start:stop] = passed * carried[:, None]
        carried = reached[:, stop - 1]
    return reached


def simulated_passes(p_values: Array, levels: Array) -> Array:
    """Which steps the procedure certifies, for imagined ``p_values`` ``(draws, steps)``."""

    def passes(steps: slice, carried: Array) -> Array:
        return np.asarray(p_values[:, steps] <= carried[:, None])

    return fallback_procedure(levels, passes, len(p_values)) > 0


@dataclass(frozen=True)
class FixedSequence:
    """Falling thresholds to test in turn, chosen without the certifying rows.

    ``label`` is None when all labels share the threshold. A step with a positive entry in
    ``shares`` is a start, and the entries add up to at most 1.
    """

    label: int | None
    thresholds: Array
    shares: Array

    @property
    def first_share(self) -> float:
        """The share of the level with which the highest start is tested."""
        return float(next(iter(self.shares[self.shares > 0]), 1.0))

    def lowest_certified(
        self, curves: Sequence[Curve], floor: float, level: float, melded: bool
    ) -> tuple[float, float]:
        """The smallest certified threshold from ``floor`` up, and the level of its test.

        Infinity needs no test.
        """
        thresholds = self.thresholds[self.thresholds >= floor]

        def passes(steps: slice, carried: Array) -> Array:
            count = _steps_passed(curves, thresholds[steps], float(carried[0]), melded)
            return (np.arange(len(thresholds[steps])) < count)[None]

        (reached,) = fallback_procedure(level * self.shares[: len(thresholds)], passes)
        if not reached.any():
            return math.inf, level
        last = np.flatnonzero(reached)[-1]
        return float(thresholds[last]), float(reached[last])


def _steps_passed(curves: Sequence[Curve], thresholds: Array, level: float, melded: bool) -> int:
    """How many thresholds pass before the first failure."""
    if not all(len(cell) for curve in curves for cell in curve.cells):
        return 0
    start, count = 0, 1  # with many groups the first step usually fails, so try it alone
    while start < len(thresholds):
        steps = standing = thresholds[start : start + count]
        for curve in curves:
            contrast = curve.comparison.contrast
            passes = contrast.passes(curve.counts(standing), curve.closeness, level, melded)
            standing = standing[np.logical_and.accumulate(passes)]
            if not len(standing):
                break
        if len(standing) < len(steps):
            return start + len(standing)
        start, count = start + count, _STEPS_AT_ONCE
    return len(thresholds)
