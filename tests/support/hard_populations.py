"""Finite populations on which a promise is hard to keep, and a way to measure it.

Calibration rows are drawn from a population with replacement, so a figure taken on the whole
population is the true one. A row keeps its id, and so its random draw, each time that it is drawn.
``calibrate_rows`` takes such rows as they are, where ``calibrate`` would keep one for each id.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from simulated import keeps, trials_for

from faircover import ConformalPredictor, Criterion, Groups, Rows
from faircover.core.data.noise import text_keys
from faircover.tally import Tally

METRICS = (
    "demographic_parity",
    "equal_opportunity",
    "predictive_equality",
    "equalized_odds",
    "equalized_coverage",
    "disparate_impact",
    "predictive_parity",
)
HARD_ROWS = 1500
_TINY_DELTA = 0.001
# Each group's share of the rows, and for each positive label its inclusion rate in each group.
HARD_CASES = {
    "gap just above c": ([0.5, 0.5], [[0.6, 0.45]]),
    "rates near 0 and 1": ([0.5, 0.5], [[0.045, 0.005], [0.995, 0.955]]),
    "a group of 30": ([0.98, 0.02], [[0.8, 0.45]]),
}


@dataclass(frozen=True)
class Case:
    """A population, the number of calibration rows to draw from it, and what to ask for.

    A ``complete`` population is the ``unlabelled`` rows, and is drawn without replacement.
    """

    population: Rows
    rows: int
    metric: object
    closeness: float
    positive_labels: list[int] | None = None
    score: str = "aps"
    unlabelled: int = 0
    complete: bool = False
    alpha: float = 0.1

    def draw(self, seed):
        """The labelled rows, and the further ones with their labels still on."""
        random, count = np.random.default_rng(seed), len(self.population)
        drawn = random.integers(count, size=self.rows + self.unlabelled)
        drawn = random.permutation(count)[: len(drawn)] if self.complete else drawn
        rows = self.population.take(torch.from_numpy(drawn))
        return rows.take(slice(self.rows)), rows.take(slice(self.rows, None))

    def calibrate(self, strategy, seed=0, drawn=None):
        settings, inputs = {}, {}
        rows, more = drawn or self.draw(seed)
        if strategy != "marginal":
            names = ("metric", "closeness", "positive_labels")
            settings = {name: getattr(self, name) for name in names}
            if self.unlabelled:
                inputs = {"unlabelled": replace(more, known_labels=None), "complete": self.complete}
        predictor = ConformalPredictor(self.alpha, self.score, strategy, seed=seed, **settings)
        predictor.calibrate_rows(rows, **inputs)
        return predictor

    def truth(self, predictor):
        """The true mean size, coverage, gap, and shares of referred, full and empty sets."""
        rows = self.draw(predictor.seed)[1] if self.complete else self.population
        sets = predictor.predict_rows(rows)
        criterion = Criterion.build(self.metric, self.closeness, rows.classes, self.positive_labels)
        comparisons = criterion.comparisons
        tally = Tally.count(
            sets, rows.labels, rows.groups.codes, len(rows.groups.names), comparisons
        )
        pairs = zip(comparisons, tally.counts(comparisons), strict=True)
        gap = np.max([comparison.contrast.gap(counts) for comparison, counts in pairs])
        size, coverage = int(sets.sum()) / len(rows), int(tally.label_covered.sum()) / len(rows)
        return (
            size,
            coverage,
            float(gap),
            *(
                float(s.double().mean())
                for s in (sets.sum(dim=1) != 1, sets.all(dim=1), ~sets.any(dim=1))
            ),
        )

    def measure(self, strategy, calibrations, first_seed=0):
        seeds = range(first_seed, first_seed + calibrations)
        sizes, coverages, gaps, *shares = np.array(
            [self.truth(self.calibrate(strategy, s)) for s in seeds]
        ).T
        # An undefined gap counts against the promise.
        return Measurement(sizes, coverages, ~(gaps <= self.closeness + 1e-12), *shares)

    def checked(self, strategy, covering_rows):
        """Measures the strategy, and fails if it breaks its limit half of the time.

        At a tiny delta a few trials show that, which suits the many ways to go grossly wrong, such
        as counting another cell. ``test_boundary.py`` tests the level itself.
        """
        found = self.measure(f"{strategy}:delta={_TINY_DELTA}", trials_for(_TINY_DELTA, 0.5))
        assert keeps(found.exceeded.__getitem__, _TINY_DELTA, 0.5)
        assert found.covers(self.alpha, covering_rows)
        return found


@dataclass(frozen=True)
class Measurement:
    """One entry for each calibration."""

    sizes: np.ndarray
    coverages: np.ndarray
    exceeded: np.ndarray
    referrals: np.ndarray
    full: np.ndarray
    empty: np.ndarray

    def covers(self, alpha, rows):
        """Mean coverage, up to chance. ``rows`` is the fewest that can have set it."""
        error = np.sqrt(alpha * (1 - alpha) / rows / len(self.coverages))
        return self.coverages.mean() >= 1 - alpha - 3.5 * error


def as_rows(probabilities, labels, groups):
    """With ids, so that equal rows get independent draws."""
    return Rows(
        torch.from_numpy(probabilities),
        tuple(map(str, range(probabilities.shape[1]))),
        known_labels=torch.from_numpy(labels),
        known_groups=Groups.from_values(groups),
        id_keys=text_keys(map(str, range(len(labels)))),
    )


def shifted_groups(shares, signal, classes=4, rows=20_000, seed=0):
    """A calibrated model whose logits differ between groups by about ``signal``."""
    random = np.random.default_rng(seed)
    groups = random.choice(len(shares), rows, p=shares)
    shifts = signal * random.standard_normal((len(shares), classes))
    odds = np.exp(1.5 * random.standard_normal((rows, classes)) + shifts[groups])
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    return as_rows(probabilities, _draw_labels(random, probabilities), groups)


def tied(rows, step=0.05, ids=True):
    """The same rows, with probabilities rounded so that most of them tie."""
    rounded = (rows.probabilities / step).round().clamp(min=0.2)
    rounded /= rounded.sum(dim=1, keepdim=True)
    return replace(rows, probabilities=rounded, id_keys=rows.id_keys if ids else None)


@cache
def hard_case(name, metric, rows=10_000):
    """The closeness is 98% of the gap of plain conformal sets.

    A positive label's probability is either high or almost zero, so its gap stays just above
    the closeness over a long range of thresholds, and any false pass breaks the promise.
    """
    shares, rates = HARD_CASES[name]
    if metric == "disparate_impact":  # a ratio's closeness is at most 0.5
        rates = [[first, max(second, 0.65 * first)] for first, second in rates]
    random = np.random.default_rng(1)
    groups = random.choice(len(shares), rows, p=shares)
    high = random.random((rows, len(rates))) < np.array(rates).T[groups]
    positive = np.where(high, 0.35, 0.001)
    others = random.dirichlet([0.6, 0.6, 0.6], rows)
    probabilities = np.hstack([positive, (1 - positive.sum(axis=1, keepdims=True)) * others])
    # The model overrates the positive labels, and is wrong more often in the second group.
    positive = np.where(high, 0.12 + 0.08 * groups[:, None], 0.06 / len(rates))
    others = np.where(groups[:, None] == 1, 0.85 * others + 0.05, others)
    chances = np.hstack([positive, (1 - positive.sum(axis=1, keepdims=True)) * others])
    population = as_rows(probabilities, _draw_labels(random, chances), groups)
    case = Case(population, HARD_ROWS, metric, 1.0, list(range(len(rates))), score="lac")
    plain = ConformalPredictor(score="lac")
    plain.calibrate_rows(population)
    return replace(case, closeness=0.98 * case.truth(plain)[2])


def _draw_labels(random, chances):
    return (chances.cumsum(axis=1)[:, :-1] < random.random((len(chances), 1))).sum(axis=1)
