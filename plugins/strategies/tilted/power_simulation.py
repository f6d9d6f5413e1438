"""Rehearses the certification on the tuning rows, to choose a score and plan its sequences.

Everything here is a normal approximation. It steers choices, and never decides a pass.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from faircover.core.rates.bounds import Array
from faircover.core.rates.comparison import Comparison
from faircover.plugin_api import Rows
from faircover.plugins.strategies.certification.gap_tests import simulated_passes
from faircover.plugins.strategies.certification.label_thresholds import (
    FixedSequence,
    falling_steps,
    near_coverage,
)

_DRAWS = 64
_STRIDE = 4
# A fitted score looks better on these rows than it is, and one failed sequence costs much.
_NOISE_SCALES = (0.8, 2.0)
# Shares of a sequence's level for its starts: full sets, the anchor, and the centre. None is zero
# at full sets, in case the tuning rows mislead.
_ALLOCATIONS = ((0.9, 0.1, 0), (0.5, 0.25, 0.25), (0.15, 0.85, 0), (0.15, 0.25, 0.6))
# A rate read through the proxy is taken to be off by about three points, like one observed on
# this many rows. It keeps the tilt from chasing the noise of a small group.
_PROXY_ROWS = 200


@dataclass(frozen=True)
class NormalApproximation:
    """``weights @ included`` estimates each group's rate, as well as ``tuning_rows`` would.

    The pair (a, b) meets the criterion when ``scale * rate[a] - rate[b] <= shift``.
    """

    label: int | None
    weights: Array
    tuning_rows: Array
    certifying_rows: Array
    scale: float
    shift: float

    @classmethod
    def of(
        cls,
        comparison: Comparison,
        closeness: float,
        rows: Rows,
        guess: Array | None,
        ratio: float,
        merging: Array | None = None,
    ) -> Self:
        """``guess`` is the proxy's chance of each group, ``(groups, rows)``, if it may be used.

        ``ratio`` is the number of certifying rows for each tuning row. ``merging`` says which of
        the crossed groups make up each group that is compared, if they are not the same.
        """
        in_cell = comparison.members.numpy()[rows.labels.cpu().numpy()]
        groups = np.arange(len(rows.groups.names))[:, None]
        members = (groups == rows.groups.codes.cpu().numpy()) & in_cell
        if merging is not None:
            members, guess = merging @ members, None if guess is None else merging @ guess
        sizes = np.maximum(members.sum(axis=1), 0.5)
        weights = members / sizes[:, None]
        worth = sizes
        if guess is not None:
            worth = sizes + _PROXY_ROWS / 2  # the proxy was fitted on the same rows
            trust = (sizes / (sizes + _PROXY_ROWS))[:, None]
            guessed = guess * in_cell
            guessed /= guessed.sum(axis=1, keepdims=True) + 1e-300
            weights = trust * weights + (1 - trust) * guessed
        # For a difference or a ratio, the lowest rate allowed is linear in the highest.
        high = np.array([1.0, 0.5])
        widest = comparison.contrast.spread(0 * high, high)
        low = high * (widest - closeness) / (widest - comparison.contrast.spread(high, high))
        scale = 2 * float(low[0] - low[1])
        return cls(comparison.label, weights, worth, ratio * sizes, scale, scale - float(low[0]))

    def excess(self, rates: Array) -> Array:
        """By how much each ordered pair misses the criterion. Groups are on the last axis."""
        step = 0.5 / self.certifying_rows  # exact tests pay for counts being whole
        high, low = self.scale * (rates + step), rates - step
        excess: Array = high[..., :, None] - low[..., None, :] - self.shift
        return np.where(np.eye(len(step), dtype=bool), -1e3, excess)

    def variance(self, rates: Array, rows: Array) -> Array:
        """Of each observed rate, padded as exact tests are near 0 and 1."""
        variance: Array = ((rates * (1 - rates)).clip(0) + 1.5 / self.certifying_rows) / rows
        return variance

    def pair_error(self, variance: Array) -> Array:
        return np.sqrt(self.scale**2 * variance[..., :, None] + variance[..., None, :])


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
