"""Conformal Fairness (Vadlamani et al. 2025), with an exact search."""

import math

import torch

from faircover.core.threshold import threshold_warnings
from faircover.plugin_api import (
    Claim,
    Criterion,
    Goal,
    Promise,
    Rows,
    Score,
    conformal_threshold,
    require,
)
from faircover.plugins.strategies.certification.complete import count_gap
from faircover.plugins.strategies.certification.curves import Curve, build_curves, curves_of
from faircover.plugins.strategies.certification.diagnosis import Diagnosis
from faircover.plugins.strategies.certification.exact_search import smallest_acceptable
from faircover.plugins.strategies.certification.full_sets import check_met_when_always_included
from faircover.plugins.strategies.certification.pilot import with_unlabelled
from faircover.plugins.strategies.thresholds.by_label import LabelThresholds


class Fair(LabelThresholds):
    """The smallest threshold that keeps coverage and meets the criterion on these rows.

    The search stops at the first threshold that looks fair, so the true gap is often a little
    above the closeness. ``certified`` bounds the true gap.
    """

    claim = Claim(gap="calibration_rows")
    uses_criterion = True
    uses_unlabelled = True

    def fit(self, rows: Rows, score: Score, goal: Goal) -> Promise:
        labels = self.searched_labels(goal.criterion)
        if goal.unlabelled and goal.complete:
            true_scores, scores = score.true_label(rows), score.table(goal.unlabelled)
            self.thresholds_, promise = count_gap(true_scores, scores, goal, labels)
            return self.with_thresholds(promise, rows)
        counted = with_unlabelled(rows, goal)
        scores = score.table(counted)
        true_scores = scores[: len(rows)].gather(1, rows.labels[:, None])[:, 0]
        floor = conformal_threshold(true_scores, goal.alpha)
        curves, chosen = build_curves(scores, counted, goal.criterion), {}
        for label in labels:
            own = curves_of(curves, label)
            chosen[label] = smallest_acceptable(own, floor, for_new_row=True)
            if chosen[label] == math.inf:
                check_met_when_always_included(own)
        by_class = [chosen.get(label, floor) for label in range(len(rows.classes))]
        self.thresholds_ = torch.tensor(chosen.get(None, by_class), dtype=torch.float64)
        diagnosis = Diagnosis(scores, counted, curves, floor, chosen, goal, _supported, 0.25)
        warnings = threshold_warnings(true_scores, floor, goal.alpha)
        warnings += diagnosis.warnings("meet the criterion")
        promise = Promise(
            "The strategy certified bounds that.",
            warnings,
            {"marginal_threshold": floor},
            coverage_rows=len(rows),
        )
        return self.with_thresholds(promise, rows)

    def searched_labels(self, criterion: Criterion) -> list[int | None]:
        """The labels that get a threshold of their own; None stands for one that all share."""
        return [None]


class FairClasswise(Fair):
    """As ``fair``, with each positive label raised only as far as its own gap needs."""

    def searched_labels(self, criterion: Criterion) -> list[int | None]:
        for comparison in criterion.comparisons:
            require(
                comparison.label is not None,
                f"fair_classwise sets a threshold for each label, and {comparison.metric} fixes "
                "no label. Use fair, or per_group",
            )
        return list(dict.fromkeys(comparison.label for comparison in criterion.comparisons))


def _supported(curve: Curve) -> float:
    return float(curve.comparison.contrast.range_gap(curve.counts(math.inf)))
