"""The promise of ``certified``, from a score learned to make it cheap."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from faircover.core.threshold import threshold_warnings
from faircover.plugin_api import (
    Certifying,
    Claim,
    Difference,
    Goal,
    Grouping,
    Promise,
    Rows,
    Score,
    ThresholdTable,
    WarningText,
    conformal_threshold,
    in_fixed_order,
)
from faircover.plugins.strategies.certification.complete import (
    count_gap,
    counted_promise,
    raise_groups,
)
from faircover.plugins.strategies.certification.curves import build_curves
from faircover.plugins.strategies.certification.pilot import (
    PILOT_SHARE,
    leans_on_unlabelled,
    sequence_labels,
    with_unlabelled,
)
from faircover.plugins.strategies.tilted.proxy import with_imputed_labels
from faircover.plugins.strategies.tilted.score import Tilt
from faircover.plugins.strategies.tilted.tuning import Tuning

MAX_GROUPS = 32
MAX_CLASSES = 200
MIN_ROWS = 500
_LARGEST_SHARE = 0.33
# The part of the closeness that the tests' margin uses up, over which the share falls.
_MARGINS = (0.25, 0.5)
_MOST_ENTRIES = 2**21
_UNLABELLED_SHARE = 0.4
_TEACHING_SHARE, _MOST_TEACHING_ROWS = 0.25, 1000
# A counted gap needs no margin, so the fit is told of tests on this many times its own rows.
_COUNTING_RATIO = 30.0
_HIGHEST = 1e9  # stands in for an infinite coverage threshold while the tests are planned


@dataclass(kw_only=True)
class Tilted(Certifying):
    """Learns which labels to favour for which rows, then certifies that score on other rows.

    It leans on a proxy of the group, made from the probabilities and any ``features``, or with
    ``use_groups`` on the group itself. Some laws forbid either. It keeps the plain score when
    that is fair already, or no worse.
    """

    use_groups: bool = False
    tilt_: dict[str, Any] | None = field(default=None, init=False, repr=False, compare=False)

    uses_features = True

    @property
    def groups_at_prediction(self) -> bool:  # type: ignore[override]
        return self.use_groups

    @property
    def claim(self) -> Claim:  # type: ignore[override]
        return replace(super().claim, proxy=not self.use_groups)

    def fit(self, rows: Rows, score: Score, goal: Goal) -> Promise:
        rows, self.tilt_, tuned = in_fixed_order(rows), None, 0
        obstacle = _obstacle(rows, goal)
        if obstacle:
            promise = super().fit(rows, score, goal)
        elif goal.complete:
            promise, tuned = self._fit_on_population(rows, score, goal)
        elif leans_on_unlabelled(rows, goal):
            promise, tuned = self._fit_on_unlabelled(rows, score, goal)
        else:
            promise, tuned = self._fit_on_labelled(rows, score, goal)
        note = "The plain score was kept."
        details: dict[str, Any] = {"tilted": self.tilt_ is not None, "tuning_rows": tuned}
        if self.tilt_:
            source = "the group" if self.use_groups else "a learned proxy of the group"
            note = (
                f"The score is learned from the probabilities and tilted by {source}, which may "
                "widen other metrics' gaps."
            )
            details["score"] = _tilted_name(score)
        warnings = [WarningText("no_tilt", f"tilted keeps the plain score, since {obstacle}")]
        return Promise(
            f"{promise.text} {note}",
            [*warnings[: bool(obstacle)], *promise.warnings],
            {**promise.details, **details},
            promise.claim and replace(promise.claim, proxy=not self.use_groups),
            promise.coverage_rows,
        )

    def predict(self, rows: Rows, score: Score) -> Tensor:
        if self.tilt_ is None:
            return super().predict(rows, score)
        thresholds = self.thresholds_
        thresholds = thresholds[rows.groups.codes.cpu()] if thresholds.dim() == 2 else thresholds
        sets = Tilt.from_state(self.tilt_).table(rows, score) <= thresholds
        return sets.to(rows.probabilities.device)

    def threshold_table(self, grouping: Grouping | None) -> ThresholdTable | None:
        return self._table(grouping) if self.tilt_ is None else None

    def _fit_on_labelled(self, rows: Rows, score: Score, goal: Goal) -> tuple[Promise, int]:
        pilot, _ = rows.split(PILOT_SHARE)
        # A larger share of the same shuffle holds the pilot, so the rest is still unseen.
        tuning, rest = rows.split(self._tuning_share(pilot, goal))
        tuning, certifying = tuning.take(slice(_affordable_rows(rows))), with_unlabelled(rest, goal)
        more = (len(certifying) - len(rest)) / len(tuning)
        choice = self._tuning(tuning, score, goal, len(rest) / len(tuning), more).choose()
        scores = self._adopt(choice.tilt, certifying, score)
        return self.certify(scores, certifying, choice.sequences, goal), len(tuning)

    def _fit_on_unlabelled(self, rows: Rows, score: Score, goal: Goal) -> tuple[Promise, int]:
        """The labelled rows that set coverage choose nothing, and those that test see no label."""
        assert goal.unlabelled is not None
        teaching, covering = _teaching_split(rows)
        share = min(_UNLABELLED_SHARE, _affordable_rows(rows) / len(goal.unlabelled))
        tuning, rest = in_fixed_order(goal.unlabelled).split(share)
        tuner = self._tuning(
            with_imputed_labels(tuning, teaching), score, goal, 0.0, len(rest) / len(tuning)
        )
        tilt = tuner.choose().tilt
        true_scores = _true_scores(tilt, covering, score)
        choice = tuner.above(tilt, min(conformal_threshold(true_scores, goal.alpha), _HIGHEST))
        scores = self._adopt(choice.tilt, rest, score)
        return self.certify(scores, rest, choice.sequences, goal, true_scores), len(tuning)

    def _fit_on_population(self, rows: Rows, score: Score, goal: Goal) -> tuple[Promise, int]:
        """The tilt is fitted on the population and the covering rows alike, without labels."""
        assert goal.unlabelled is not None
        teaching, covering = _teaching_split(rows)
        alike = in_fixed_order(replace(covering.joined(goal.unlabelled), known_labels=None))
        tuning = alike.split(min(1.0, _affordable_rows(rows) / len(alike)))[0]
        tuner = self._tuning(
            with_imputed_labels(tuning, teaching), score, goal, 0.0, _COUNTING_RATIO
        )
        tilt = tuner.choose().tilt
        true_scores = _true_scores(tilt, covering, score)
        floor = conformal_threshold(true_scores, goal.alpha)
        if self.use_groups:
            scores = self._adopt(tilt and tilt.in_order(), goal.unlabelled, score).cpu()
            plain = torch.full(
                (len(rows.groups.names), len(rows.classes)), floor, dtype=torch.float64
            )
            self.thresholds_, gap = raise_groups(scores, goal, plain)
            promise = counted_promise(gap, threshold_warnings(true_scores, floor, goal.alpha), {})
        else:
            scores = self._adopt(
                tilt and tuner.above(tilt, min(floor, _HIGHEST)).tilt, goal.unlabelled, score
            )
            self.thresholds_, promise = count_gap(true_scores, scores, goal, tuner.sequence_labels)
        return self.with_thresholds(promise, rows), len(tuning)

    def _tuning(self, rows: Rows, score: Score, goal: Goal, ratio: float, more: float) -> Tuning:
        labels = sequence_labels(goal.criterion, self.classwise)
        return Tuning(
            rows, score, goal, ratio, labels, self.delta, self.use_groups, more, not ratio
        )

    def _adopt(self, tilt: Tilt | None, rows: Rows, score: Score) -> Tensor:
        """Keep the tilt, and score ``rows`` with it."""
        self.tilt_ = tilt.to_state() if tilt else None
        return tilt.table(rows, score) if tilt else score.table(rows)

    def _tuning_share(self, pilot: Rows, goal: Goal) -> float:
        """Small cells need their rows for the tests; large ones can spare some for the tilt."""
        criterion = goal.criterion
        curves = build_curves(pilot.probabilities, pilot, criterion)
        fewest = max(1, min(len(cell) for curve in curves for cell in curve.cells))
        errors = -ndtri(self.delta / len(sequence_labels(criterion, self.classwise)))
        margin = errors * np.sqrt(0.25 * PILOT_SHARE / fewest) / criterion.closeness
        share = float(np.interp(margin, _MARGINS, (_LARGEST_SHARE, PILOT_SHARE)))
        return max(PILOT_SHARE, min(share, PILOT_SHARE * _affordable_rows(pilot) / len(pilot)))


def _tilted_name(score: Score) -> str:
    """A tilt keeps nothing of the given score but a top label's place, and what a graph adds."""
    nonempty = ":nonempty=true" * bool(getattr(score, "nonempty", False))
    return f"tilted lac{nonempty}" + " (with the graph's score as an input)" * score.needs_graph


def _teaching_split(rows: Rows) -> tuple[Rows, Rows]:
    """A few rows to recalibrate the probabilities with, and the rest to set coverage."""
    return rows.split(min(_TEACHING_SHARE, _MOST_TEACHING_ROWS / len(rows)))


def _true_scores(tilt: Tilt | None, rows: Rows, score: Score) -> Tensor:
    if tilt is None:
        return score.true_label(rows)
    return tilt.in_order().table(rows, score).gather(1, rows.labels.cpu()[:, None])[:, 0]


def _affordable_rows(rows: Rows) -> int:
    """The most tuning rows that keep the fit to seconds."""
    return max(1000, _MOST_ENTRIES // (len(rows.classes) * len(rows.groups.names)))


def _obstacle(rows: Rows, goal: Goal) -> str | None:
    """Why no tilt can be learned, if so."""
    for comparison in goal.criterion.comparisons:
        if comparison.set_metric or not isinstance(comparison.contrast, Difference):
            return f"it has no tilt for {comparison.metric}"
    if len(rows.groups.names) > MAX_GROUPS:
        return f"it tilts for at most {MAX_GROUPS} groups, and there are {len(rows.groups.names)}"
    if len(rows.classes) > MAX_CLASSES:
        return f"it tilts for at most {MAX_CLASSES} classes, and there are {len(rows.classes)}"
    count = (
        len(with_unlabelled(rows, goal))
        if goal.complete or leans_on_unlabelled(rows, goal)
        else len(rows)
    )
    if count < MIN_ROWS:
        return f"a tilt needs {MIN_ROWS} rows, and there are {count}"
    return None
