"""A complete population: the gap is counted on the very rows to be predicted, with no test."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from faircover.core.rates.contrast import ROUNDING
from faircover.core.rates.pairing import Pairing
from faircover.core.threshold import threshold_warnings
from faircover.plugin_api import Claim, Goal, Promise, conformal_threshold
from faircover.plugins.strategies.certification.curves import Curve, build_curves, curves_of
from faircover.plugins.strategies.certification.diagnosis import Diagnosis
from faircover.plugins.strategies.certification.exact_search import smallest_acceptable
from faircover.plugins.strategies.certification.full_sets import check_met_when_always_included

COMPLETE = Claim(gap="complete")


def population_curves(scores: Tensor, goal: Goal) -> list[Curve]:
    """The curves of the groups that the population holds."""
    assert goal.unlabelled is not None
    curves = build_curves(scores, goal.unlabelled, goal.criterion)
    present = (curve.take(np.flatnonzero(list(map(len, curve.cells)))) for curve in curves)
    return [curve for curve in present if len(curve.cells) > 1]


def count_gap(
    true_scores: Tensor, scores: Tensor, goal: Goal, labels: Sequence[int | None]
) -> tuple[Tensor, Promise]:
    """The smallest thresholds that keep coverage, and the gap among the population's ``scores``.

    Each of ``labels`` gets its own, or all share one if that is ``[None]``.
    """
    assert goal.unlabelled is not None
    floor, curves = conformal_threshold(true_scores, goal.alpha), population_curves(scores, goal)
    chosen, gap = {}, 0.0
    for label in labels:
        own = curves_of(curves, label)
        chosen[label] = threshold = smallest_acceptable(own, floor, for_new_row=False)
        if threshold == math.inf:
            check_met_when_always_included(own)
        gap = max([gap, *(float(c.comparison.contrast.gap(c.counts(threshold))) for c in own)])
    by_class = [chosen.get(label, floor) for label in range(scores.shape[1])]
    warnings = threshold_warnings(true_scores, floor, goal.alpha)
    if curves:
        rows = goal.unlabelled.with_labels()
        warnings += Diagnosis(scores, rows, curves, floor, chosen, goal, None, 0.1).warnings(
            "meet the criterion"
        )
    thresholds = torch.tensor(chosen.get(None, by_class), dtype=torch.float64)
    return thresholds, counted_promise(gap, warnings, {"marginal_threshold": floor})


def counted_promise(gap: float, warnings: Sequence[str], details: dict[str, Any]) -> Promise:
    """The promise for a complete population, whose gap was counted."""
    return Promise(
        f"The counted gap is at most {math.ceil(gap * 1000 - 1e-6) / 1000:g}.",
        warnings,
        details | {"counted_gap": gap},
        COMPLETE,
    )


def raise_groups(scores: Tensor, goal: Goal, thresholds: Tensor) -> tuple[Tensor, float]:
    """Raise thresholds ``(groups, classes)`` until each group's rate is close to the highest.

    Returns the counted gap too. The rates must be shares of all rows whose set holds a label.
    """
    assert goal.unlabelled is not None
    criterion = replace(goal.criterion, pairing=Pairing())  # crossed groups bound any pairing
    curves, table = build_curves(scores, goal.unlabelled, criterion), thresholds.numpy().copy()
    present = np.flatnonzero(goal.unlabelled.groups.sizes().cpu().numpy())
    settled, gap = False, 0.0
    while not settled:
        settled, gap = True, 0.0
        for curve in curves:
            label, spread = curve.comparison.label, curve.comparison.contrast.spread
            cells = [curve.cells[group] for group in present.tolist()]
            own = zip(cells, table[present, label], strict=True)
            rates = np.array([cell.searchsorted(t, side="right") / len(cell) for cell, t in own])
            gaps = spread(rates, rates.max())
            gap = max(gap, float(gaps.max()))
            for index in np.flatnonzero(gaps > curve.closeness + ROUNDING).tolist():
                cell, settled = cells[index], False
                shares = np.arange(1, len(cell) + 1) / len(cell)
                close = spread(shares, rates.max()) <= curve.closeness + ROUNDING
                table[present[index], label] = cell[close.argmax()]
    return torch.from_numpy(table), gap
