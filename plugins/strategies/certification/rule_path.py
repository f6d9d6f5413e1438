"""Plans the rules to test for a metric of the set: their order, and where the tests start."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import ndtr, ndtri

from faircover.core.rates.bounds import Array
from faircover.plugins.strategies.certification.fixed_sequence import simulated_passes
from faircover.plugins.strategies.certification.rule_search import STEPS, Estimate, RuleSearch

# Standard errors of safety, beyond the test's own margin, from the cheapest rule to the safest.
_SAFETY = (-1.0, 0.0, 0.7, 1.4, 2.2)
_START_SHARES = (0.45, 0.25, 0.15, 0.1)
_MOST_RULES, _DRAWS = 120, 200
# A rule found on some rows looks better there than it is.
_NOISE_SCALES = (0.9, 1.5)


def margin_errors(search: RuleSearch, position: Array, level: float, melded: bool) -> Array:
    """For each comparison: how many standard errors its exact test adds to the observed gap."""
    found = []
    for estimate in search.estimates(search.sets(search.thresholds(position))):
        contrast, tested = estimate.comparison.contrast, estimate.counts.scaled(estimate.ratio)
        families = [f for f in estimate.partition.by_family(tested) if len(f.rows) > 1]
        upper = max((contrast.upper(f, level, melded) for f in families), default=0.0)
        none, one = estimate.excess(0), estimate.excess(1)
        found.append((upper / estimate.closeness - 1 - none) / max(float(one - none), 1e-9))
    errors = np.reshape(found, (-1, len(search.partitions))).max(axis=1)
    return np.asarray(np.nan_to_num(errors).clip(-ndtri(level), 6))


def candidate_rules(search: RuleSearch, floor: Array, errors: Array, noise: float) -> Array:
    """Tables of thresholds, ``(rules, groups, classes)``, from nearly full sets down to ``floor``.

    They pass through the cheapest rule for each degree of safety, and some way beyond the safest,
    since the planning rows may have misplaced the point where a gap changes its sign.
    """
    lowest = search.position_above(floor)
    knots = [lowest]
    for safety in _SAFETY:
        knots.append(
            search.descend(knots[-1].copy(), lowest, (errors + safety * noise).clip(0).tolist())
        )
    beyond = knots[-1] + np.maximum(knots[-1] - knots[1], 0.15 * (knots[-1] - lowest))
    knots += [beyond.clip(lowest, STEPS), np.full_like(lowest, STEPS)]
    lengths = [float(np.abs(b - a).max()) for a, b in pairwise(knots)]
    # The stretches at either end are seldom where the tests stop, so they get fewer rules.
    lengths[0], lengths[-1] = min(lengths[0], 12), min(lengths[-1], 24)
    density = min(2.0, _MOST_RULES / max(1.0, sum(lengths)))
    rules = [floor]
    for (start, end), length in zip(pairwise(knots), lengths, strict=True):
        for share in np.linspace(0, 1, math.ceil(density * length), endpoint=False):
            rules.append(np.maximum(search.thresholds(start + share * (end - start)), floor))
    return np.array(rules[::-1])


def start_shares(
    search: RuleSearch, rules: Array, errors: Array, noise: float, level: float
) -> Array:
    """Each rule's share of the level, placed in turn where it lowers the expected cost most."""
    sets = [search.sets(rule) for rule in rules]
    costs = np.array([search.cost(own).mean() for own in sets])
    p_values = _p_values([search.estimates(own) for own in sets], errors, noise, level)

    def expected_cost(shares: Array) -> float:
        passed = simulated_passes(p_values, level * shares)
        return float(np.where(passed, costs, search.classes + 0.5).min(axis=1).mean())

    shares = np.zeros(len(rules))
    shares[0] = 1 - sum(_START_SHARES)
    for share in _START_SHARES:
        trials = shares + share * np.eye(len(rules))
        shares = trials[np.argmin(list(map(expected_cost, trials)))]
    return shares


def _p_values(
    estimates: Sequence[Sequence[Estimate]], errors: Array, noise: float, level: float
) -> Array:
    """``(draws, rules)``: the worst test's p-value, in imagined sets of certifying rows."""
    worst = np.full((_DRAWS, len(estimates)), -np.inf)
    scales = noise * np.geomspace(*_NOISE_SCALES, _DRAWS)[:, None]
    each = np.repeat(errors, len(estimates[0]) // len(errors))
    for index, own in enumerate(zip(*estimates, strict=True)):
        contrast, closeness = own[0].comparison.contrast, own[0].closeness
        for rule, estimate in enumerate(own):
            random = np.random.default_rng(index)  # the same draws for every rule
            for rates, error in estimate.families():
                seen = (rates + scales * error * random.standard_normal((_DRAWS, len(rates)))).clip(
                    0
                )
                gap = contrast.widest(seen, seen)
                step = error / math.sqrt(2)
                unit = np.maximum(contrast.widest((seen - step).clip(0), seen + step) - gap, 1e-9)
                # A test that is wider than the normal one is so by about the same at any level.
                standard = (gap - closeness) / unit + each[index] + ndtri(level)
                worst[:, rule] = np.maximum(worst[:, rule], standard)
    return ndtr(worst)
