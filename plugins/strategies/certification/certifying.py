"""The base of the strategies that bound the true gap by tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from faircover.core.threshold import threshold_warnings
from faircover.plugin_api import Claim, Goal, Promise, Rows, Score, conformal_threshold, require
from faircover.plugins.strategies.certification.certificate import GapTest, certificate
from faircover.plugins.strategies.certification.complete import count_gap
from faircover.plugins.strategies.certification.curves import Curve, build_curves, curves_of
from faircover.plugins.strategies.certification.diagnosis import Diagnosis
from faircover.plugins.strategies.certification.fixed_sequence import FixedSequence
from faircover.plugins.strategies.certification.full_sets import (
    check_known_when_always_included,
    check_met_when_always_included,
)
from faircover.plugins.strategies.certification.pilot import (
    PILOT_SHARE,
    in_fixed_order,
    leans_on_unlabelled,
    plan_sequences,
    sequence_labels,
    with_unlabelled,
)
from faircover.plugins.strategies.certification.whole_rules import certify_rule
from faircover.plugins.strategies.thresholds.by_label import LabelThresholds


def check_delta(delta: float) -> None:
    """Refuses a δ outside (0, 0.5]."""
    require(
        0 < delta <= 0.5,
        f"delta must be above 0 and at most 0.5 (0.1 is 90% confidence), got {delta!r}",
    )


@dataclass(kw_only=True)
class Certifying(LabelThresholds):
    """Certifies thresholds on any score. To certify a score of your own, hand it to ``fit``.

    ``delta`` is the chance that the true gap exceeds the closeness all the same. ``classwise``
    gives each positive label a threshold of its own. ``bounds`` is ``melded``, or
    ``clopper_pearson``, which is wider and has a proof.
    """

    delta: float = 0.1
    classwise: bool = True
    bounds: Literal["melded", "clopper_pearson"] = "melded"

    uses_criterion = True
    uses_unlabelled = True
    uses_set_metrics = True

    def __post_init__(self) -> None:
        check_delta(self.delta)
        require(
            self.bounds in ("melded", "clopper_pearson"),
            f"bounds must be melded or clopper_pearson, got {self.bounds!r}",
        )

    @property
    def claim(self) -> Claim:  # type: ignore[override]
        return Claim(gap="population", delta=self.delta)

    def fit(self, rows: Rows, score: Score, goal: Goal) -> Promise:
        """Plan the tests on a few rows, and run them on the rest. ``score`` must know none."""
        rows = in_fixed_order(rows)
        if goal.criterion.sees_sets:
            by_group = self.groups_at_prediction
            thresholds, promise = certify_rule(
                rows,
                score,
                goal,
                self.delta,
                self.bounds,
                by_group=by_group,
                classwise=self.classwise,
            )
            self.thresholds_ = thresholds if by_group else thresholds[0]
            return self.with_thresholds(promise, rows)
        if goal.unlabelled and goal.complete:
            labels = sequence_labels(goal.criterion, self.classwise)
            true_scores, scores = score.true_label(rows), score.table(goal.unlabelled)
            self.thresholds_, promise = count_gap(true_scores, scores, goal, labels)
            return self.with_thresholds(promise, rows)
        if goal.unlabelled and leans_on_unlabelled(rows, goal):
            true_scores = score.true_label(rows)
            pilot, rest = in_fixed_order(goal.unlabelled).split(PILOT_SHARE)
            floor = conformal_threshold(true_scores, goal.alpha)
            sequences = plan_sequences(rows.joined(pilot), score, goal, self.classwise, floor)
            return self.certify(score.table(rest), rest, sequences, goal, true_scores)
        pilot, rest = rows.split(PILOT_SHARE)
        sequences, rest = (
            plan_sequences(pilot, score, goal, self.classwise),
            with_unlabelled(rest, goal),
        )
        return self.certify(score.table(rest), rest, sequences, goal)

    def certify(
        self,
        scores: Tensor,
        rows: Rows,
        sequences: Sequence[FixedSequence],
        goal: Goal,
        true_scores: Tensor | None = None,
    ) -> Promise:
        """Run the tests and set ``thresholds_``. Neither ``scores``' rule nor ``sequences`` may
        depend on ``rows``.

        The coverage threshold comes from those rows that have a label, or from ``true_scores``.
        """
        criterion, melded = goal.criterion, self.bounds == "melded"
        rows = rows.with_labels()
        if true_scores is None:
            labels = rows.labels.to(scores.device)
            true_scores = scores.gather(1, labels.clamp(min=0)[:, None])[labels >= 0, 0]
        floor = conformal_threshold(true_scores, goal.alpha)
        curves = build_curves(scores, rows, criterion)
        chosen, tests, budget = {}, [], self.delta / len(sequences)
        for sequence in sequences:
            own = curves_of(curves, sequence.label)
            threshold, level = sequence.lowest_certified(own, floor, budget, melded)
            if threshold == math.inf:
                check_known_when_always_included(own)
                check_met_when_always_included(own)
            chosen[sequence.label], tested = threshold, level if threshold < math.inf else None
            tests += [GapTest(c.comparison, c.groups, c.counts(threshold), tested) for c in own]
        by_class = [chosen.get(label, floor) for label in range(len(rows.classes))]
        self.thresholds_ = torch.tensor(chosen.get(None, by_class), dtype=torch.float64)

        first_levels = {s.label: budget * s.first_share for s in sequences}

        def supported(curve: Curve) -> float:
            """The bound when every row is a hit: what a label in nearly every set can reach."""
            level = first_levels.get(curve.comparison.label) or first_levels[None]
            return curve.comparison.contrast.upper(curve.counts(math.inf), level, melded)

        text, record = certificate(tests, criterion, self.delta, self.bounds, len(rows))
        diagnosis = Diagnosis(scores, rows, curves, floor, chosen, goal, supported, budget)
        warnings = threshold_warnings(true_scores, floor, goal.alpha, "the certifying share")
        warnings += diagnosis.warnings("are certified")
        details = {"marginal_threshold": floor, "certificate": record}
        promise = Promise(text, warnings, details, coverage_rows=len(true_scores))
        return self.with_thresholds(promise, rows)
