"""The melded interval has no proof, so its error rate is checked by exact enumeration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, binom, binomtest

from faircover import Contrast, Counts, Difference
from faircover.core.rates.bounds import beta_exceedance, clopper_pearson
from faircover.fairness_metrics.parity import Ratio

CONTRASTS = pytest.mark.parametrize("contrast", [Difference(), Ratio()], ids=type)


def counts(hits, rows):
    hits, rows = np.asarray(hits), np.asarray(rows)
    return Counts(hits, rows, hits, rows)


@st.composite
def cells(draw, groups):
    rows = draw(st.lists(st.sampled_from([0, 1, 3, 30, 500, 40_000]), **groups))
    return counts([draw(st.integers(0, m) | st.just(m)) for m in rows], rows)


@pytest.mark.parametrize(("hits", "rows"), [(0, 5), (5, 5), (3, 10), (900, 1000)])
def test_clopper_pearson_agrees_with_scipy(hits, rows):
    expected = binomtest(hits, rows).proportion_ci(0.9)
    assert clopper_pearson(np.array(hits), np.array(rows), 0.05) == pytest.approx(expected)


@given(
    st.lists(st.sampled_from([1, 2, 5, 40, 3000, 10**6]), min_size=4, max_size=4),
    st.sampled_from([1, 0.8]),
    st.floats(-3, 3),
)
def test_the_integral_agrees_with_a_fine_sum(shapes, scale, deviations):
    first, second = beta(*shapes[:2]), beta(*shapes[2:])
    spread = np.hypot(scale * first.std(), second.std())
    shift = scale * first.mean() - second.mean() + deviations * spread
    expected = second.cdf(scale * first.ppf((np.arange(8000) + 0.5) / 8000) - shift).mean()
    found = beta_exceedance(
        np.array([shapes[:2]], float), np.array([shapes[2:]], float), scale, shift
    )
    assert found[0] == pytest.approx(expected, abs=3e-4)


@CONTRASTS
@pytest.mark.parametrize("rows", [(5, 8), (30, 30), (12, 90)])
@pytest.mark.parametrize("closeness", [0.1, 0.4])
@pytest.mark.parametrize("level", [0.1, 0.01])
def test_a_gap_at_the_limit_passes_no_more_often_than_the_level(contrast, rows, closeness, level):
    outcomes = np.indices(np.add(rows, 1)).reshape(2, -1).T
    passed = contrast.passes(counts(outcomes, rows), closeness, level)
    for high in np.linspace(closeness, 1, 60):
        low = high * (1 - closeness) if isinstance(contrast, Ratio) else high - closeness
        for rates in ((high, low), (low, high)):
            assert binom.pmf(outcomes, rows, rates).prod(axis=1)[passed].sum() <= level


@CONTRASTS
def test_the_lower_bound_exceeds_the_truth_no_more_often_than_its_level(contrast):
    rows = (10, 14)
    outcomes = np.indices(np.add(rows, 1)).reshape(2, -1).T
    lower = np.array([contrast.lower(counts(hits, rows), 0.05 / 2) for hits in outcomes])
    assert lower.max() > 0.5
    for rates in np.random.default_rng(0).random((300, 2)):
        wrong = lower > contrast.spread(rates.min(), rates.max())
        assert binom.pmf(outcomes, rows, rates).prod(axis=1)[wrong].sum() <= 0.05


@CONTRASTS
@given(cells({"min_size": 2, "max_size": 4}))
def test_bounds_over_groups_are_the_largest_over_pairs(contrast, found):
    groups = range(len(found.rows))
    pairs = [
        counts(found.hits[[a, b]], found.rows[[a, b]]) for a in groups for b in groups if a < b
    ]
    for bound in (contrast.upper, contrast.lower):
        assert bound(found, 0.05) == pytest.approx(max(bound(p, 0.05) for p in pairs), abs=1e-6)


@CONTRASTS
@given(cells({"min_size": 2, "max_size": 3}), st.sampled_from([0.05, 0.2, 0.7]))
def test_passing_means_an_upper_bound_within_the_closeness(contrast, found, closeness):
    for melded in (True, False):
        upper = contrast.upper(found, 0.05, melded)
        assert bool(contrast.passes(found, closeness, 0.05, melded)) == (upper <= closeness)
    assert contrast.upper(found, 0.05) <= Contrast.upper(contrast, found, 0.05) + 1e-8
    if found.rows.all():
        assert (
            contrast.lower(found, 0.05) <= contrast.gap(found) <= contrast.upper(found, 0.05) + 1e-8
        )


def test_the_bounds_match_quantiles_of_sampled_betas():
    rng, found = np.random.default_rng(0), counts([60, 35], [100, 80])
    high, low = rng.beta(61, 40, 10**6), rng.beta(35, 46, 10**6)
    assert Difference().upper(found, 0.1) == pytest.approx(np.quantile(high - low, 0.9), abs=1e-3)
    assert Ratio().upper(found, 0.1) == pytest.approx(np.quantile(1 - low / high, 0.9), abs=1e-3)
    high, low = rng.beta(60, 41, 10**6), rng.beta(36, 45, 10**6)
    assert Difference().lower(found, 0.1) == pytest.approx(np.quantile(high - low, 0.1), abs=1e-3)
