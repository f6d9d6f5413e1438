import math
import warnings
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import covered, draw

from faircover import ConformalPredictor, Difference, FairnessMetric, InputError
from faircover.plugins.strategies.certification import counts

CELLS = {
    "demographic_parity": lambda y, k: [y >= 0],
    "equal_opportunity": lambda y, k: [y == k],
    "predictive_equality": lambda y, k: [y != k],
    "equalized_odds": lambda y, k: [y == k, y != k],
    "equalized_coverage": lambda y, k: [y >= 0],
    "disparate_impact": lambda y, k: [y >= 0],
    "predictive_parity": lambda y, k: [y == k],
}


def rate_range(included):
    hits, rows = int(included.sum()), len(included)
    return Fraction(hits, rows + 1), Fraction(hits + 1, rows + 1)


def acceptable(sets, labels, groups, metric, label, closeness):
    """The criterion in exact arithmetic, straight from its definition."""
    included = covered(sets, labels) if metric == "equalized_coverage" else sets[:, label]
    for cell in CELLS[metric](labels, label):
        ranges = []
        for own in (groups == group for group in set(groups)):
            if not (cell & own).any():
                return False
            low, high = rate_range(included[cell & own])
            if metric == "predictive_parity":
                base = Fraction(int((cell & own).sum()), int(own.sum()))
                least, most = rate_range(included[own])
                high = min(1, high * base / least) if least else 1
                low, high = low * base / most - base, high - base
            ranges.append((low, high))
        low, high = min(r[0] for r in ranges), max(r[1] for r in ranges)
        if (1 - low / high if metric == "disparate_impact" else high - low) > closeness:
            return False
    return True


def brute_force(scores, labels, groups, metrics, positives, closeness, floor):
    for threshold in sorted({floor, *scores[scores > floor]}):
        sets = scores <= threshold
        if all(
            acceptable(sets, labels, groups, metric, label, Fraction(str(closeness)))
            for metric in metrics
            for label in positives
        ):
            return threshold
    return math.inf


@settings(max_examples=300)
@given(
    seed=st.integers(0, 10**6),
    rows=st.sampled_from([12, 40, 90]),
    levels=st.sampled_from([3, 1000]),
    metrics=st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=2, unique=True),
    positives=st.sets(st.integers(0, 2), min_size=1),
    closeness=st.sampled_from([0.1, 0.2, 0.25, 0.5]),
    classwise=st.booleans(),
)
def test_the_search_equals_brute_force(
    seed, rows, levels, metrics, positives, closeness, classwise
):
    rng = np.random.default_rng(seed)
    groups = np.arange(rows) % rng.integers(2, 4)
    weights = 1 + rng.integers(levels, size=(rows, 3)) * (1 + np.eye(3)[groups])
    probabilities, labels = weights / weights.sum(axis=1, keepdims=True), rng.integers(3, size=rows)
    classwise &= "equalized_coverage" not in metrics
    strategy = "fair_classwise" if classwise else "fair"
    predictor = ConformalPredictor(0.5, "lac", strategy, metrics, closeness, positives)
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(counts, "_PIECES", 2)  # so that small inputs are divided often
        predictor.calibrate(probabilities, labels, groups)
    scores = 1 - probabilities
    floor = np.sort(covered(scores, labels))[rows // 2]

    def search(own):
        return brute_force(scores, labels, groups, metrics, own, closeness, floor)

    by_label = [search([k]) if k in positives else floor for k in range(3) if classwise]
    assert predictor.strategy_.thresholds_.tolist() == (by_label or search(positives))


@pytest.mark.filterwarnings("ignore:alpha=0.9")
def test_the_first_of_several_acceptable_stretches_is_found():
    # The groups' scores for label 1 come in turns, so the gap opens and closes twice.
    a = np.r_[np.linspace(0.1, 0.2, 50), np.linspace(0.5, 0.6, 50)]
    scores = np.r_[a, a + 0.15]
    probabilities = np.c_[scores, 1 - scores]
    predictor = ConformalPredictor(0.9, "lac", "fair", "demographic_parity", 0.05, [1])
    predictor.calibrate(probabilities, [1] * 200, np.repeat(["a", "b"], 100))
    assert 0.3 < predictor.summary().threshold < 0.35


@pytest.mark.parametrize("strategy", ["fair", "fair_classwise"])
def test_an_empty_cell_forces_the_label_in_and_is_named(strategy):
    p, y, g = draw(2000)
    y[(g == "b") & (y == 3)] = 2
    predictor = ConformalPredictor(0.1, "aps", strategy, "equal_opportunity", 0.3)
    with pytest.warns(UserWarning, match="group 'b' .*label '3'.* with 0 rows"):
        predictor.calibrate(p, y, g)
    sets = predictor.predict(p)
    assert sets[:, 3].all()
    assert sets.all() == (strategy == "fair")


def test_classwise_refuses_a_metric_that_fixes_no_label():
    predictor = ConformalPredictor(0.1, "aps", "fair_classwise", "equalized_coverage", 0.1)
    with pytest.raises(InputError, match="fixes no label"):
        predictor.calibrate(*draw(100))


def test_a_metric_that_full_sets_miss_is_an_error():
    class Offset(Difference):
        def spread(self, low, high):
            return high - low + 0.5

    class Hopeless(FairnessMetric):
        contrast = Offset()

        def cells(self, labels, label):
            return {"all rows": labels >= 0}

    with pytest.raises(InputError, match="even full sets"):
        ConformalPredictor(0.1, "aps", "fair", Hopeless(), 0.1).calibrate(*draw(100))


@pytest.mark.parametrize(
    ("strategy", "size", "gap"),
    [("marginal", 3.60, 0.33), ("fair", 5.75, 0.10), ("fair_classwise", 4.75, 0.10)],
)
@pytest.mark.filterwarnings("ignore:sets hold 5.7")
def test_the_price_of_parity_on_adult(real_predictions, strategy, size, gap):
    table = pl.read_csv(real_predictions / "adult_occupation.csv.gz")
    sample = table[np.random.default_rng(0).integers(len(table), size=10_000)]
    criterion = () if strategy == "marginal" else ("demographic_parity", 0.1)
    predictor = ConformalPredictor(0.1, "aps", strategy, *criterion)
    predictor.calibrate(
        sample.select("^p_.*$"), sample["label"], sample["sex"], ids=np.arange(10_000)
    )
    report = predictor.audit(
        table.select("^p_.*$"),
        table["label"],
        table["sex"],
        ids=np.arange(len(table)) + 10_000,
        metrics="demographic_parity",
    )
    assert report.mean_size == pytest.approx(size, abs=0.1)
    assert report.metrics["demographic_parity"]["gap"] == pytest.approx(gap, abs=0.025)
