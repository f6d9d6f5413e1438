"""Fits the margins: the smallest sets that keep coverage and are likely to be certified."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from faircover.core.rates.bounds import Array
from faircover.plugins.strategies.tilted.power_simulation import NormalApproximation

SHARPNESS = 10.0
"""A label is in the set with chance ``sigmoid(SHARPNESS * margin)``."""

_RIDGE = 5.0
# Filling this share of the sets that lack a label takes about one closeness off its bound.
_PRICE = 2.0
_COVERAGE_SLACK = 0.01
_ROWS_TO_TRUST_LABELS = 200
_ITERATIONS = (25, 40, 40)


def label_scarcity(rows: int, classes: int) -> float:
    """From 0 to 1: with few rows a class, a fit to their labels covers them and not new ones."""
    return max(0.0, 1 - rows / classes / _ROWS_TO_TRUST_LABELS)


@dataclass(frozen=True)
class Objective:
    """Mean size, plus what failed tests would add to it, as a function of the margins' weights.

    ``basis`` is ``(classes, terms, rows)``, with the label's chance first and a constant second.
    ``forced`` marks labels that are in the set regardless, and ``errors`` is the tests' width in
    standard errors.
    """

    basis: Array
    forced: Array
    labels: Array
    approximations: Sequence[NormalApproximation]
    closeness: float
    coverage: float
    errors: float

    def minimise(self) -> Array:
        """The weights ``(classes, terms)``, from a start at a threshold on the label's chance."""
        classes, terms, count = self.basis.shape
        true_chances = self.basis[self.labels, 0, np.arange(count)]
        true_chances[self.forced[self.labels, np.arange(count)]] = 1.0
        cut = max(float(np.quantile(true_chances, 1 - self.coverage)), 1e-6)
        # With this multiplier of coverage, the start is the optimum when fairness is free.
        multiplier = 1 / cut
        stiffness = multiplier / _COVERAGE_SLACK
        start = np.zeros((classes, terms))
        start[:, :2] = multiplier, -1.0
        ridge = np.full(terms, _RIDGE / count)
        ridge[0] *= cut**2
        scarcity = label_scarcity(count, classes)

        def loss(flat: Array, stage: int, units: Array, origin: Array) -> tuple[float, Array]:
            weights = origin + (units @ flat.reshape(classes, terms, 1))[..., 0]
            included = self._included(weights)
            value, slopes = self.expected_size(included, tests_known=stage > 0)
            # The chances steer in place of doubtful labels, which still set the level of a stage.
            shortfall = self._shortfall(included) - scarcity * (self._optimism(included) - optimism)
            pull = max(0.0, multiplier + stiffness * shortfall)
            slopes[self.labels, np.arange(count)] -= (1 - scarcity) * pull / count
            slopes -= scarcity * pull / count * self.basis[:, 0]
            slopes *= SHARPNESS * included * (1 - included)
            gradient = (self.basis @ slopes[..., None])[..., 0] + ridge * (weights - start)
            value += pull**2 / (2 * stiffness) + float((ridge * (weights - start) ** 2).sum()) / 2
            return value, (gradient[:, None, :] @ units).ravel()

        weights = start
        for stage, iterations in enumerate(_ITERATIONS):
            units, optimism = self._units(weights, ridge), self._optimism(self._included(weights))
            found = minimize(
                loss,
                np.zeros(weights.size),
                (stage, units, weights),
                jac=True,
                method="L-BFGS-B",
                options={"maxiter": iterations, "maxfun": 2 * iterations, "ftol": 1e-6},
            )
            weights = weights + (units @ found.x.reshape(classes, terms, 1))[..., 0]
            multiplier = max(0, multiplier + stiffness * self._shortfall(self._included(weights)))
        return weights

    def _included(self, weights: Array) -> Array:
        margins = (weights[:, None, :] @ self.basis)[:, 0]
        included: Array = np.maximum(0.5 + 0.5 * np.tanh(SHARPNESS / 2 * margins), self.forced)
        return included

    def _shortfall(self, included: Array) -> float:
        return self.coverage - float(included[self.labels, np.arange(len(self.labels))].mean())

    def _optimism(self, included: Array) -> float:
        """The coverage that the labels' chances foretell, less the coverage observed."""
        foretold = float((included * self.basis[:, 0]).sum()) / len(self.labels)
        return foretold - self.coverage + self._shortfall(included)

    def _units(self, weights: Array, ridge: Array) -> Array:
        """Steps that move the rows near the edge of the sets alike, so that few steps do."""
        included = self._included(weights)
        near = SHARPNESS**2 * included * (1 - included) / len(self.labels)
        curvature = (self.basis * near[:, None, :]) @ self.basis.transpose(0, 2, 1)
        factor = np.linalg.cholesky(curvature + np.diag(30 * ridge))
        return np.linalg.inv(factor).transpose(0, 2, 1)

    def expected_size(self, included: Array, tests_known: bool) -> tuple[float, Array]:
        """The value, and its slope in each chance of inclusion.

        Until ``tests_known``, only the gaps count: a first step toward the tests' margins would
        push labels into all sets or none, from where no slope leads back.
        """
        classes, count = included.shape
        shares = included.mean(axis=1)
        value, slopes = float(shares.sum()), np.zeros_like(included)
        share_slopes = np.ones(classes)
        for label in dict.fromkeys(approximation.label for approximation in self.approximations):
            of_label = [a for a in self.approximations if a.label == label]
            entries = (self.labels, np.arange(count)) if label is None else label
            misses = [
                _expected_misses(a, a.weights @ included[entries], tests_known * self.errors)
                for a in of_label
            ]
            # One fill mends every pair of the label, so the worst few set its cost.
            miss = float(np.sqrt(sum(square for square, _ in misses) + 1e-18))
            filled = slice(None) if label is None else slice(label, label + 1)
            room = float((1 - shares[filled]).sum()) if tests_known else 0.5 * len(shares[filled])
            price = _PRICE / self.closeness
            value += price * room * miss
            share_slopes[filled] -= tests_known * price * miss
            for approximation, (_, rate_slopes) in zip(of_label, misses, strict=True):
                slopes[entries] += price * room / (2 * miss) * rate_slopes @ approximation.weights
        slopes += share_slopes[:, None] / count
        return value, slopes


def _expected_misses(
    approximation: NormalApproximation, rates: Array, errors: float
) -> tuple[float, Array]:
    """The sum over pairs of the squared mean excess of the bound, and its slope in the rates."""
    test_rows = approximation.certifying_rows
    both_rows = 1 / (1 / test_rows + 1 / approximation.tuning_rows)
    test_error = approximation.pair_error(approximation.variance(rates, test_rows))
    # A softplus of this width is close to E[max(0, excess + normal noise)].
    width = 0.55 * approximation.pair_error(approximation.variance(rates, both_rows))
    standard = (approximation.excess(rates) + errors * test_error) / width
    soft, chance = np.logaddexp(0, standard), expit(standard)
    miss = width * soft
    by_excess = 2 * miss * chance
    by_test_variance = by_excess * errors / (2 * test_error)
    by_both_variance = miss * (soft - standard * chance) * 0.55**2 / width

    def by_group(by_pair: Array) -> Array:
        return np.asarray(approximation.scale**2 * by_pair.sum(axis=1) + by_pair.sum(axis=0))

    by_spread = by_group(by_test_variance) / test_rows + by_group(by_both_variance) / both_rows
    slopes = approximation.scale * by_excess.sum(axis=1) - by_excess.sum(axis=0)
    return float((miss**2).sum()), slopes + (1 - 2 * rates) * by_spread
