"""Conformal Fairness (Vadlamani et al. 2025), with an exact search."""

import math

import torch

from faircover.core.rates.bounds import Array
from faircover.plugin_api import Claim, Goal, Promise, Rows, Score, conformal_threshold, require
from faircover.plugins.strategies.certification.counts import smallest_thresholds
from faircover.plugins.strategies.certification.curves import Curve, build_curves
from faircover.plugins.strategies.certification.diagnosis import FoundThresholds
from faircover.plugins.strategies.certification.label_thresholds import ThresholdProposer
from faircover.plugins.strategies.certification.pipeline import Request, certify, with_unlabelled
from faircover.plugins.strategies.thresholds import LabelThresholds, threshold_warnings


class Fair(LabelThresholds):
    """The smallest threshold that keeps coverage and meets the criterion on these rows.

    The search stops at the first threshold that looks fair, so the true gap is often a little
    above the closeness. ``certified`` bounds the true gap.
    """

    claim = Claim(gap="calibration_rows")
    uses_criterion = True
    uses_unlabelled = True
    _classwise = False

    def fit(self, rows: Rows, score: Score, goal: Goal) -> Promise:
        for comparison in goal.criterion.comparisons if self._classwise else ():
            require(
                comparison.label is not None,
                f"fair_classwise sets a threshold for each label, and {comparison.metric} fixes "
                "no label. Use fair, or per_group",
            )
        request = Request(score, goal, delta=0.0, classwise=self._classwise)
        counted = certify(ThresholdProposer(request), rows, goal) if goal.complete else None
        rule, promise = counted or _search(rows, request)
        self.thresholds_ = torch.tensor(rule, dtype=torch.float64)
        return self.with_thresholds(promise, rows)


class FairClasswise(Fair):
    """As ``fair``, with each positive label raised only as far as its own gap needs."""

    _classwise = True


def _search(rows: Rows, request: Request) -> tuple[Array, Promise]:
    goal = request.goal
    counted = with_unlabelled(rows, goal)
    scores = request.score.table(counted)
    true_scores = scores[: len(rows)].gather(1, rows.labels[:, None])[:, 0]
    floor = conformal_threshold(true_scores, goal.alpha)
    curves = build_curves(scores, counted, goal.criterion)
    chosen = smallest_thresholds(curves, request.labels, floor, for_new_row=True)
    found = FoundThresholds(scores, counted, curves, floor, chosen, goal, _supported, 0.25)
    warnings = threshold_warnings(true_scores, floor, goal.alpha)
    warnings += found.warnings("meet the criterion")
    text, details = "The strategy certified bounds that.", {"marginal_threshold": floor}
    return found.rule, Promise(text, warnings, details, coverage_rows=len(rows))


def _supported(curve: Curve) -> float:
    return float(curve.comparison.contrast.range_gap(curve.counts(math.inf)))
