"""Each metric against its definition, written out row by row."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faircover import Counts, FairnessMetric, InputError, audit
from faircover.fairness_metrics.parity import PrecisionGain


def share(events):
    return sum(events) / len(events) if events else np.nan


# Each gives a group's rates from its (set, true label) pairs, for the positive label k.
RATES = {
    "demographic_parity": lambda rows, k: [share([s[k] for s, _ in rows])],
    "equal_opportunity": lambda rows, k: [share([s[k] for s, y in rows if y == k])],
    "predictive_equality": lambda rows, k: [share([s[k] for s, y in rows if y != k])],
    "equalized_odds": lambda rows, k: (
        RATES["equal_opportunity"](rows, k) + RATES["predictive_equality"](rows, k)
    ),
    "equalized_coverage": lambda rows, _: [share([s[y] for s, y in rows])],
    "disparate_impact": lambda rows, k: RATES["demographic_parity"](rows, k),
    "predictive_parity": lambda rows, k: [
        share([y == k for s, y in rows if s[k]]) - (share([y == k for _, y in rows]) or np.nan)
    ],
}


@pytest.mark.parametrize("metric", RATES)
@given(st.integers(0, 10**6), st.integers(6, 60), st.sets(st.integers(0, 2), min_size=1))
def test_the_gap_follows_the_definition(metric, seed, rows, positives):
    rng = np.random.default_rng(seed)
    sets, labels = rng.random((rows, 3)) < rng.random(3), rng.integers(3, size=rows)
    groups = np.arange(rows) % 3
    by_group = [list(zip(sets[groups == g], labels[groups == g], strict=True)) for g in range(3)]
    gaps = []
    for label in positives:
        for rates in np.transpose([RATES[metric](own, label) for own in by_group]):
            if metric == "disparate_impact":
                gaps.append(1 - rates.min() / rates.max() if rates.any() else 0)
            else:
                gaps += [abs(a - b) for a, b in itertools.combinations(rates, 2)]
    found = audit(sets, labels, groups, metric, positive_labels=positives).metrics[metric]["gap"]
    assert found == (None if np.isnan(gaps).any() else pytest.approx(max(gaps)))


def test_no_hits_at_all_have_ratio_gap_zero_but_prove_nothing():
    report = audit([[1, 0]] * 2000, [0] * 2000, [0, 1] * 1000, "disparate_impact", 0.2)
    assert report.metrics["disparate_impact"]["gap"] == 0
    assert report.verdict == "inconclusive"
    assert "No set holds the label 1" in report.conclusion()


def test_predictive_parity_bounds_hold_and_its_range_holds_the_rate():
    rng, contrast = np.random.default_rng(0), PrecisionGain()
    # In the set and true, in and false, out and true, out and false.
    table = rng.multinomial(80, [0.3, 0.2, 0.1, 0.4], size=4000).T
    counts = Counts(table[0], table[0] + table[2], table[0] + table[1], table.sum(axis=0))
    low, high = contrast.rate_bounds(counts, 0.05)
    assert max((low > 0.6 - 0.4).mean(), (high < 0.6 - 0.4).mean()) <= 0.05
    low, high = contrast.rate_range(counts)
    assert ((low <= contrast.rates(counts)) & (contrast.rates(counts) <= high)).all()


class Upgrade(FairnessMetric):
    def cells(self, labels, label):
        return {"rows below it": labels < label}


def test_a_metric_may_skip_labels_but_not_all():
    sets, labels, groups = [[0, 1], [0, 0]], [0, 0], ["a", "b"]
    entry = audit(sets, labels, groups, Upgrade()).metrics["Upgrade"]
    assert (entry["gap"], len(entry["comparisons"])) == (1, 1)
    with pytest.raises(InputError, match="counts no rows"):
        audit(sets, labels, groups, Upgrade(), positive_labels=[0])
