"""The checks of a strategy's claim: where coverage holds, useful sets, and the gap."""

from dataclasses import replace

import numpy as np
import torch
from scipy.stats import binom

from faircover.core.data.rows import Rows
from faircover.core.interfaces.promise import Claim
from faircover.core.rates.contrast import ROUNDING
from faircover.core.rates.tally import Tally
from faircover.predictor.conformal import ConformalPredictor
from faircover.testing.rules import FALSE_ALARM, expect
from faircover.testing.samples import halves, sample_rows

WITHIN = {
    "marginal": (),
    "group": ("group",),
    "attribute": ("group",),
    "class": ("class",),
    "group_and_class": ("pair",),
}
_ROWS, _POPULATION, _SHIFT = 1000, 10_000, 4.0
_MOSTLY_FULL = 0.9


def expect_useful_sets(predictor: ConformalPredictor) -> None:
    rows = sample_rows(6 * _ROWS, 2, with_graph=predictor.needs_graph)
    calibration, test = halves(rows, 5 * _ROWS)
    predictor.calibrate_rows(calibration)
    full = float(predictor.predict_rows(test).all(dim=1).double().mean())
    expect(
        full < _MOSTLY_FULL,
        f"{full:.0%} of its sets hold every label, even with {len(calibration):,} calibration "
        "rows. Such sets keep any promise, and say nothing",
    )


def expect_gap(predictor: ConformalPredictor, claim: Claim, trials: int) -> None:
    """On a population whose plain sets are unfair, the gap must be as claimed."""
    expect(predictor.strategy.uses_criterion, "it claims a gap, so it must set uses_criterion")
    population = sample_rows(_POPULATION, 3, with_graph=predictor.needs_graph, shift=_SHIFT)
    runs, excesses = max(8, trials // 5) if claim.gap == "population" else 3, []
    for seed in range(runs):
        drawn = np.random.default_rng(seed).integers(_POPULATION, size=_ROWS)
        predictor.calibrate_rows(rows := population.take(torch.from_numpy(drawn)))
        excesses.append(_excess(predictor, population if claim.gap == "population" else rows))
    allowed = binom.isf(FALSE_ALARM, runs, claim.delta) if claim.delta else 0
    # One that claims no gap need only take note of the criterion that it asks for.
    exceeded = sum(excess > (ROUNDING if claim.gap else 0.1) for excess in excesses)
    where = "in the population" if claim.gap == "population" else "on the calibration rows"
    expect(
        exceeded <= allowed,
        f"{where}, the gap exceeded the closeness in {exceeded} of {runs} calibrations, by up to "
        f"{max(excesses):.3f}. Its claim allows {allowed:g}",
    )
    comparisons = predictor.auditor().comparisons
    if predictor.strategy.uses_unlabelled and not any(c.needs_labels for c in comparisons):
        rows, others = halves(population.take(slice(2 * _ROWS)), _ROWS // 2)
        predictor.calibrate_rows(rows, unlabelled=replace(others, known_labels=None), complete=True)
        excess = _excess(predictor, others)
        expect(excess <= ROUNDING, f"a complete population's gap is too large by {excess:.3f}")


def _excess(predictor: ConformalPredictor, rows: Rows) -> float:
    """By how much the widest gap on ``rows`` exceeds its closeness."""
    auditor, groups = predictor.auditor(), rows.groups
    sets, comparisons = predictor.predict_rows(rows), auditor.comparisons
    tally = Tally.count(sets, rows.labels, groups.codes, len(groups.names), comparisons)
    excesses = [
        comparison.contrast.gap(counts) - auditor.limits[comparison.metric]
        for comparison, counts in zip(comparisons, tally.counts(comparisons), strict=True)
    ]
    return float(np.nan_to_num(excesses).max())
