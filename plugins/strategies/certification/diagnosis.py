"""Why a bound on the gap made the sets large, and what would help."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from faircover.core.rates.bounds import Array
from faircover.core.warnings import first_few
from faircover.core.wording import is_small, round_up
from faircover.plugin_api import Goal, Rows, WarningText
from faircover.plugins.strategies.certification.curves import (
    Curve,
    clearly_unfair,
    curves_of,
    smallest_cell,
)
from faircover.plugins.strategies.certification.gap_tests import cell_size

# Of the labels that plain sets leave out, the share whose return makes the sets count as filled.
_FILLED = 0.6
_STEPS = 24
_GROWTHS = 2.0 ** np.arange(1, 11)


@dataclass(frozen=True)
class FoundThresholds:
    """``thresholds`` holds what each label got, with the key None if they share one.

    ``supported(curve)`` is the smallest closeness that its rows can show at all, and None where
    the gap is counted, so that more rows would change nothing.
    ``level`` is that of a label's tests.
    """

    scores: Tensor
    rows: Rows
    curves: Sequence[Curve]
    floor: float
    thresholds: Mapping[int | None, float]
    goal: Goal
    supported: Callable[[Curve], float] | None = None
    level: float = 0.1

    @property
    def rule(self) -> Array:
        """One threshold for all labels, or one for each."""
        by_class = [self.thresholds.get(k, self.floor) for k in range(len(self.rows.classes))]
        return np.array(self.thresholds.get(None, by_class))

    def warnings(self, met: str) -> list[str]:
        """``met`` says what only full sets did, such as "are certified"."""
        table = self.scores.cpu().numpy()
        columns = {k: table if k is None else table[:, k] for k in self.thresholds}
        plain = float((table <= self.floor).sum()) / len(table)
        added = {k: self._added(columns[k], t) for k, t in self.thresholds.items()}
        warnings: list[str] = []
        for label, threshold in self.thresholds.items():
            highest = float(columns[label].max())
            if threshold == math.inf or self.floor < highest <= threshold:
                own, subject = curves_of(self.curves, label), f"only full sets {met}"
                if label is not None:
                    subject = f"the label {self.rows.classes[label]!r} must be in every set"
                opening = f"{subject} at closeness {own[0].closeness:g}"
                # Only the first few are shown, so only they are looked into.
                shown = len(warnings) < 10
                warnings.append(
                    self._explained(opening, {label: columns[label]}) if shown else warnings[0]
                )
        size, classes = plain + sum(added.values()), len(self.rows.classes)
        if (
            not warnings
            and size > plain
            and (size - plain >= _FILLED * (classes - plain) or self._small_cell_lifts_coverage())
        ):
            opening = f"sets hold {size:.2f} of {classes} labels, against {plain:.2f} in plain sets"
            warnings.append(self._explained(opening, columns))
        return first_few(warnings)

    def _added(self, column: Array, threshold: float) -> float:
        """The mean number of labels that ``threshold`` adds to the plain sets."""
        return float(((column > self.floor) & (column <= threshold)).sum()) / len(column)

    def _small_cell_lifts_coverage(self) -> bool:
        """Whether a cell is small, and coverage has gone more than half of the way to 1."""
        labels = self.rows.labels.cpu().numpy()
        known, by_class = labels[labels >= 0], np.broadcast_to(self.rule, len(self.rows.classes))
        true = self.scores.cpu().numpy()[labels >= 0][np.arange(len(known)), known]
        if len(known) and (true > by_class[known]).mean() >= self.goal.alpha / 2:
            return False
        curve, _ = smallest_cell(self.curves)
        return self.supported is not None and self.supported(curve) > curve.closeness / 4

    def _explained(self, opening: str, columns: Mapping[int | None, Array]) -> str:
        curves = [curve for label in columns for curve in curves_of(self.curves, label)]
        curve, group = smallest_cell(curves)
        count, whole = len(curve.cells[group]), len(curve.wholes[group])
        cell = (
            f"the smallest cell is {curve.comparison.describe(curve.groups[group])}, with "
            f"{cell_size(count, whole)}"
        )
        if is_small(count) or is_small(whole):  # the figures below would give its size away
            return WarningText("too_few_rows", f"{opening}. Here {cell}. {self._remedies(curve)}")
        if not count:
            text = f"{opening}. Here {cell}: an empty cell supports no closeness. "
            return WarningText("too_few_rows", text + self._remedies(curve))
        needed = sum(self._least_added(label, column) for label, column in columns.items())
        spent = sum(self._added(column, self.thresholds[k]) for k, column in columns.items())
        if needed > spent / 2 or self.supported is None:
            share = needed / spent if self.supported else 1
            return WarningText(
                "unfair_model",
                f"{opening}. The cause is the model, which treats the groups very differently: "
                f"with any number of rows, sets would still need about {share:.0%} of "
                f"that growth or more. {self._ties()}Use a fairer model, a larger closeness, or a "
                "strategy that may treat groups differently: matched, or tilted",
            )
        shown = math.ceil(self.supported(curve) * 1000) / 1000
        more = self._more_rows(curve, group)
        return WarningText(
            "too_few_rows",
            f"{opening}. The cause is too few rows: {cell}, so even with nearly full sets the "
            f"smallest closeness that these rows support is about {shown:g}. {more}{self._ties()}"
            f"{self._remedies(curve)}",
        )

    def _least_added(self, label: int | None, column: Array) -> float:
        """What the model's own gap costs: the growth up to where it is not clearly too large."""
        threshold = self.thresholds[label]
        between = column[(column > self.floor) & (column <= threshold)]
        if not len(between):
            return 0.0
        steps = np.append(
            self.floor, np.quantile(between, np.linspace(0, 1, _STEPS), method="lower")
        )
        unfair = clearly_unfair(curves_of(self.curves, label), steps)
        return self._added(column, threshold if unfair.all() else steps[unfair.argmin()])

    def _more_rows(self, curve: Curve, group: int) -> str:
        """How many rows bring the test's margin, at the plain rates, to half the closeness."""
        contrast, counts = curve.comparison.contrast, curve.counts(self.floor)
        pooled = counts.hits.sum() / counts.rows.sum()
        share = counts.group_hits.sum() / counts.group_rows.sum()
        fair = type(counts)(
            pooled * counts.rows, counts.rows, share * counts.group_rows, counts.group_rows
        )
        for growth in _GROWTHS:
            if contrast.passes(fair.scaled(growth), curve.closeness / 2, self.level):
                rows = round_up((growth - 1) * counts.group_rows[group])
                return (
                    f"About {rows:,} more rows of the group {curve.groups[group]!r} would help, "
                    "with the others in proportion. "
                )
        return ""

    def _remedies(self, curve: Curve) -> str:
        kind = "They need labels" if curve.comparison.needs_labels else "Unlabelled rows will do"
        return f"{kind}. Or merge small groups, or use the strategy matched, which needs fewer rows"

    def _ties(self) -> str:
        rows = self.rows
        if rows.id_keys is None and 2 * len(rows.keys.unique()) < len(rows):
            return "Most rows share their probabilities with others, and ids break such ties. "
        return ""
