"""Rehearses the certification on the tuning rows, to choose a score and plan its sequences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from faircover.core.rates.bounds import Array
from faircover.plugins.strategies.certification.fixed_sequence import (
    FixedSequence,
    simulated_passes,
)
from faircover.plugins.strategies.certification.pilot import falling_steps, near_coverage
from faircover.plugins.strategies.tilted.normal_approximation import NormalApproximation

_DRAWS = 64
_STRIDE = 4
# A fitted score looks better on these rows than it is, and one failed sequence costs much.
_NOISE_SCALES = (0.8, 2.0)
# Shares of a sequence's level for its starts: full sets, the anchor, and the centre. None is zero
# at full sets, in case the tuning rows mislead.
_ALLOCATIONS = ((0.9, 0.1, 0), (0.5, 0.25, 0.25), (0.15, 0.85, 0), (0.15, 0.25, 0.6))


@dataclass(frozen=True)
class PlannedTests:
    """A sequence, and the mean size that its labels are expected to add to the sets."""

    sequence: FixedSequence
    size: float


@dataclass(frozen=True)
class PowerSimulation:
    """Scores are ``(classes, rows)``. ``inflation`` turns the standard error of the tuning
    rows' coverage into that of its difference from the certifying rows'. ``floor`` is the
    coverage threshold, if other rows have set it already.
    """

    labels: Array
    approximations: Sequence[NormalApproximation]
    alpha: float
    level: float
    inflation: float
    floor: float | None = None

    def near_coverage(self, scores: Array, errors: float) -> float:
        """The threshold that lies so many standard errors above the coverage threshold."""
        if self.floor is not None:
            return self.floor
        return near_coverage(self._true(scores), self.alpha, errors * self.inflation)

    def coverage_size(self, scores: Array, label: int | None = None) -> float:
        """The mean size with no regard to fairness, or one label's part in it."""
        column = scores if label is None else scores[label]
        return float((column <= self.near_coverage(scores, 0)).sum()) / len(self.labels)

    def plan(self, scores: Array, label: int | None, anchor: float, centre: float) -> PlannedTests:
        """The best way to share the level of one sequence among its starts."""
        column = scores.ravel() if label is None else scores[label]
        lowest = min(self.near_coverage(scores, -4), centre)
        steps = falling_steps([column, self._true(scores)], lowest, [anchor, centre])
        if not len(steps):
            return PlannedTests(FixedSequence(label, steps, steps), len(column) / len(self.labels))
        starts = [
            0,
            *(min(int((steps > start).sum()), len(steps) - 1) for start in (anchor, centre)),
        ]
        tried = np.union1d(np.arange(0, len(steps), _STRIDE), starts)
        p_values = self._p_values(scores, label, steps[tried])
        # The coverage threshold is not known either, and no sequence may end below it.
        errors = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS) * self.inflation
        shares = (
            1 - self.alpha + errors * math.sqrt(self.alpha * (1 - self.alpha) / len(self.labels))
        )
        floors = np.quantile(self._true(scores), shares.clip(0, 1), method="higher")
        floors = floors if self.floor is None else np.full(_DRAWS, self.floor)
        ordered = np.sort(column)
        plans = []
        for allocation in _ALLOCATIONS:
            weights = np.bincount(starts, allocation, len(steps))
            passed = simulated_passes(p_values, self.level * weights[tried])
            ends = np.maximum(np.where(passed, steps[tried], np.inf).min(axis=1), floors)
            size = float(ordered.searchsorted(ends, side="right").mean()) / len(self.labels)
            plans.append(PlannedTests(FixedSequence(label, steps, weights), size))
        return min(plans, key=lambda plan: plan.size)

    def _true(self, scores: Array) -> Array:
        true_scores: Array = scores[self.labels, np.arange(len(self.labels))]
        return true_scores

    def _p_values(self, scores: Array, label: int | None, steps: Array) -> Array:
        """``(draws, steps)``: the worst test's p-value in imagined sets of certifying rows."""
        random = np.random.default_rng(0)  # the same draws for every candidate
        worst = np.full((_DRAWS, len(steps)), -np.inf)
        for approximation in self.approximations:
            if label not in (None, approximation.label):
                continue
            column = (
                self._true(scores) if approximation.label is None else scores[approximation.label]
            )
            entry = steps[::-1].searchsorted(column)
            entering = [
                np.bincount(entry, weights, len(steps) + 1) for weights in approximation.weights
            ]
            rates = np.cumsum(entering, axis=1)[:, -2::-1].T
            both_rows = 1 / (1 / approximation.tuning_rows + 1 / approximation.certifying_rows)
            noise = random.standard_normal((_DRAWS // 2, 1, len(both_rows)))
            noise *= np.geomspace(*_NOISE_SCALES, _DRAWS // 2)[:, None, None]
            noise = np.concatenate([noise, -noise]) * np.sqrt(
                approximation.variance(rates, both_rows)
            )
            seen = (rates + noise).clip(0, 1)
            error = approximation.pair_error(
                approximation.variance(seen, approximation.certifying_rows)
            )
            worst = np.maximum(worst, (approximation.excess(seen) / error).max(axis=(-2, -1)))
        return ndtr(worst)
