"""The promise of ``certified``, for users who may use the group, by ranks in place of tests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from faircover.core.rates.bounds import Array
from faircover.core.warnings import first_few
from faircover.core.wording import listed
from faircover.plugin_api import (
    Claim,
    Goal,
    Grouping,
    Promise,
    Rows,
    Score,
    ThresholdTable,
    WarningText,
    conformal_threshold,
    in_fixed_order,
    require,
)
from faircover.plugins.strategies.certification.certificate import cell_size
from faircover.plugins.strategies.certification.certifying import check_delta
from faircover.plugins.strategies.certification.complete import counted_promise
from faircover.plugins.strategies.certification.no_rule import no_rule_error
from faircover.plugins.strategies.certification.pilot import leans_on_unlabelled, with_unlabelled
from faircover.plugins.strategies.certification.whole_rules import certify_rule
from faircover.plugins.strategies.matched.complete import first_within, has_long_runs, raised
from faircover.plugins.strategies.matched.controls import Control, find_controls
from faircover.plugins.strategies.matched.cuts import ALWAYS, hits
from faircover.plugins.strategies.matched.rules import TIE_STREAM, RuleList, Scored, only_top_fits
from faircover.plugins.strategies.thresholds.by_label import LabelThresholds
from faircover.plugins.strategies.thresholds.nested import conformal_step

_PLANNING_SHARE, _MOST_PLANNING_ROWS = 0.1, 2000
_PICKING_SHARE, _MOST_PICKING_ROWS = 0.22, 6000
_FLOAT32_ROUNDING = 2e-7
_FAR_FROM_PLAIN = 0.15


@dataclass(kw_only=True)
class Matched(LabelThresholds):
    """Gives each group its own thresholds, at ranks that keep the true rates close.

    ``delta`` is the chance that the true gap exceeds the closeness all the same. It needs each new
    row's group. Where ranks cannot serve, as when one threshold sets two rates, it searches
    thresholds by group and tests them. Under a metric of decisions it first tests one threshold
    for all. ``bounds`` is for those tests, as in ``certified``; ranks are exact.
    """

    delta: float = 0.1
    bounds: Literal["melded", "clopper_pearson"] = "melded"

    uses_criterion = True
    uses_unlabelled = True
    uses_set_metrics = True
    groups_at_prediction = True

    def __post_init__(self) -> None:
        check_delta(self.delta)
        require(
            self.bounds in ("melded", "clopper_pearson"),
            f"bounds must be melded or clopper_pearson, got {self.bounds!r}",
        )
        self.tie_limits_: Tensor | None = None

    @property
    def claim(self) -> Claim:  # type: ignore[override]
        return Claim(gap="population", delta=self.delta)

    def fit(self, rows: Rows, score: Score, goal: Goal) -> Promise:
        rows, self.tie_limits_ = in_fixed_order(rows), None
        controls = find_controls(goal.criterion, score)
        if controls is None or not _ranks_serve(rows, goal):
            self.thresholds_, promise = certify_rule(
                rows, score, goal, self.delta, self.bounds, by_group=True, classwise=True
            )
        elif goal.complete:
            promise = self._count(rows, score, goal, controls)
        else:
            promise = self._rank(rows, score, goal, controls)
        if controls and goal.complete and self._ties_filled_sets(rows, score, goal):
            promise = replace(promise, warnings=[_TIED])
        return self.with_thresholds(promise, rows)

    def predict(self, rows: Rows, score: Score) -> Tensor:
        if self.tie_limits_ is None:
            return super().predict(rows, score)
        parts = (self.thresholds_, self.tie_limits_)
        thresholds, limits = (part[rows.groups.codes.cpu()].numpy() for part in parts)
        draws = rows.noise(TIE_STREAM).cpu().numpy()[:, None]
        sets = hits(score.table(rows).cpu().numpy(), draws, thresholds, limits)
        return torch.from_numpy(sets).to(rows.probabilities.device)

    def threshold_table(self, grouping: Grouping | None) -> ThresholdTable:
        return replace(self._table(grouping), splits_ties=self.tie_limits_ is not None)

    def _rank(self, rows: Rows, score: Score, goal: Goal, controls: Sequence[Control]) -> Promise:
        parts, groups = divide(rows, goal), len(rows.groups.names)
        # The picking rows have no say in whether they are needed.
        at_top = only_top_fits(controls, parts[0].joined(parts[1]), goal.alpha, self.delta)
        planning, ranking, picking = (Scored.of(part, score) for part in parts)
        ranking = Scored.of(rows, score) if at_top else ranking
        partitions = goal.criterion.pairing.partitions(rows.groups.grouping)
        melded = self.bounds == "melded"
        rules = RuleList(
            controls, planning, ranking, goal, groups, self.delta, at_top, partitions, melded
        )
        cuts = rules.cuts()
        cut = next(iter(cuts if at_top else _covering(cuts, picking, goal.alpha)), None)
        if cut is None and not all(control.may_fill for control in controls):
            raise no_rule_error(rows, score, goal, self.delta, by_group=True)
        cut = np.broadcast_to(ALWAYS, (rules.groups, len(rows.classes), 2)) if cut is None else cut
        self._adopt(cut)
        cells = list(_cells(rules, cut, rows.groups.names))
        shared = [cell["band"] == "shared" for cell in cells]
        record = {
            "metrics": list(goal.criterion.metrics),
            "closeness": goal.criterion.closeness,
            "delta": self.delta,
            "bounds": self.bounds if any(shared) else "ranks",
            "certifying_rows": len(ranking.labels),
            "cells": cells,
        }
        sizes = np.array([list(cell["rows"].values()) for cell in cells]).min(axis=0)
        fewest = cell_size(int(sizes.min()), int(rows.groups.sizes()[sizes.argmin()]))
        how = "The thresholds are ranks among"
        if all(shared):
            how = "All groups have the same thresholds, which passed a test on"
        text = f"{how} {len(ranking.labels):,} rows, with {fewest} in the smallest cell."
        text += "" if all(shared) else _stricter_than_asked(rows, goal)
        warnings = first_few(list(_warnings(rules, cut, cells, rows)))
        covering = len(rows if at_top else picking.labels)
        return Promise(text, warnings, {"certificate": record}, coverage_rows=covering)

    def _count(self, rows: Rows, score: Score, goal: Goal, controls: Sequence[Control]) -> Promise:
        """Rules from all rows alike, without their labels; then larger until the gap is within."""
        assert goal.unlabelled is not None
        alike = Scored.of(replace(rows.joined(goal.unlabelled), known_labels=None), score)
        rules = RuleList(controls, alike, alike, goal, len(rows.groups.names), None).cuts()
        later = _covering(rules, Scored.of(rows, score), goal.alpha)
        population = Scored.of(goal.unlabelled, score)
        full = np.broadcast_to(ALWAYS, rules.shape[1:])
        picked = next(iter(later), full)
        if not goal.criterion.sees_sets:
            (cut, gap), note = raised(picked, population, goal), _stricter_than_asked(rows, goal)
        elif found := first_within(np.array([*later, full]), population, goal):
            (cut, gap), note = found, ""
        else:
            raise no_rule_error(rows, score, goal, self.delta, by_group=True)
        self._adopt(cut)
        promise = counted_promise(gap, [] if np.isfinite(cut[..., 0]).any() else [_ONLY_FULL], {})
        return replace(promise, text=promise.text + note)

    def _ties_filled_sets(self, rows: Rows, score: Score, goal: Goal) -> bool:
        population = goal.unlabelled
        assert population is not None
        if rows.id_keys is not None or not has_long_runs(population, goal.criterion.closeness):
            return False
        plain = score.below(population, conformal_threshold(score.true_label(rows), goal.alpha))
        added = self.predict(population, score).double().mean() - plain.double().mean()
        return bool(added > _FAR_FROM_PLAIN / 2)

    def _adopt(self, cut: Array) -> None:
        self.thresholds_, limits = torch.tensor(cut).permute(2, 0, 1).contiguous()
        # A cut that no finite score can meet needs no draw.
        self.tie_limits_ = limits if (limits[self.thresholds_.isfinite()] < 1).any() else None


_TIED = WarningText(
    "tied_scores",
    "so many rows are equal that few thresholds give the groups close rates, which makes sets "
    "larger. Give each row an id with ids=, so that a draw can break the ties",
)
_ONLY_FULL = WarningText(
    "too_few_rows", "only full sets keep both promises. Calibrate on more rows"
)


def _ranks_serve(rows: Rows, goal: Goal) -> bool:
    if not goal.criterion.sees_sets:
        return True
    everyone = with_unlabelled(rows, goal)
    if goal.complete:  # a search over thresholds does better, but cannot split ties
        return rows.id_keys is not None and has_long_runs(everyone, goal.criterion.closeness)
    # Unless rows sum to 1, the thresholds do not show whether a set can be empty.
    sums = everyone.probabilities.double().sum(dim=1)
    return bool(((sums - 1).abs() <= _FLOAT32_ROUNDING).all())


def divide(rows: Rows, goal: Goal) -> tuple[Rows, Rows, Rows]:
    """Disjoint rows: to plan the ranks, to be ranked, and labelled ones to pick a rule."""
    planning, rest = rows.split(min(_PLANNING_SHARE, _MOST_PLANNING_ROWS / len(rows)))
    if goal.unlabelled and leans_on_unlabelled(rows, goal):
        share = min(_PLANNING_SHARE, _MOST_PLANNING_ROWS / len(goal.unlabelled))
        more, ranking = in_fixed_order(goal.unlabelled).split(share)
        return planning.joined(more), ranking, rest
    share = min(_PICKING_SHARE * len(rows), _MOST_PICKING_ROWS) / max(1, len(rest))
    picking, ranking = rest.split(share)
    return planning, with_unlabelled(ranking, goal), picking


def _covered(rules: Array, rows: Scored) -> Array:
    """``(rules, rows)``."""
    true = rows.scores[np.arange(len(rows.labels)), rows.labels]
    cuts = rules[:, rows.groups, rows.labels]
    return hits(true, rows.draws, cuts[..., 0], cuts[..., 1])


def _covering(rules: Array, rows: Scored, alpha: float) -> Array:
    """The conformal choice and the rules after it, all of which keep coverage at once."""
    steps = np.arange(len(rules))[:, None]
    last_miss = np.where(_covered(rules, rows), -1, steps).max(axis=0, initial=-1)
    return rules[conformal_step(last_miss, len(rules), alpha) :]


def _stricter_than_asked(rows: Rows, goal: Goal) -> str:
    """A sentence for the promise, if the criterion leaves out some pairs of groups."""
    first, *others = goal.criterion.pairing.partitions(rows.groups.grouping)
    if not others and len(first.families) == 1:
        return ""
    who = "combinations of the attributes" if others else "groups"
    return (
        f" These thresholds keep every two {who} within the limit, which is stricter than was "
        "asked. The strategy certified compares only those asked for."
    )


def _cells(rules: RuleList, cut: Array, groups: Sequence[str]) -> Iterator[dict[str, Any]]:
    """For the certificate: each control's cell sizes and ranks, and their share of delta."""
    for control in rules.controls:
        planned, comparison = rules.planned[control.label], control.comparisons[0]
        own = cut[:, control.label or 0]
        _, entry, sizes = next((p for p in planned[::-1] if np.array_equal(p[0], own)), planned[-1])
        yield {
            "metric": comparison.metric,
            "label": comparison.label_name,
            "cell": comparison.cell,
            "band": entry.kind,
            "level": entry.level or None,
            "rows": dict(zip(groups, sizes.tolist(), strict=True)),
            "ranks": dict(zip(groups, entry.ranks.tolist(), strict=True)),
        }


def _warnings(
    rules: RuleList, cut: Array, cells: Sequence[dict[str, Any]], rows: Rows
) -> Iterator[str]:
    roomy = 4 / rules.goal.criterion.closeness**2
    if rules.tied and rows.id_keys is None and any(cell["band"] != "shared" for cell in cells):
        yield _TIED
        if all(min(cell["rows"].values()) >= roomy for cell in cells):
            return  # more rows would not help
    if np.isposinf(cut[..., 0]).all():
        yield _ONLY_FULL
        return
    shares = rules.label_shares(cut)
    for control, cell in zip(rules.controls, cells, strict=True):
        label = control.label
        subject = "every label" if label is None else f"the label {rows.classes[label]!r}"
        smallest = min(cell["rows"], key=cell["rows"].get)
        kind = "labelled" if control.comparisons[0].needs_labels else "labelled or unlabelled"
        whole = int(rows.groups.sizes()[rows.groups.names.index(smallest)])
        cause = (
            f"The smallest cell is {control.comparisons[0].describe(smallest)}, with "
            f"{cell_size(cell['rows'][smallest], whole)} ranked. About {roomy:,.0f} {kind} rows in "
            "each cell would leave room"
        )
        always = [repr(name) for name, rank in cell["ranks"].items() if rank > cell["rows"][name]]
        share, plain = shares.mean(axis=1) if label is None else shares[:, label]
        # One label may enter more sets because another leaves them.
        bands = ("top", "bottom", "inner") if label is None else ("top", "bottom")
        pushed = cell["band"] in bands and abs(share - plain) > _FAR_FROM_PLAIN
        if not any(cell["ranks"].values()) and cell["band"] != "shared":
            yield WarningText("label_never_included", f"no set holds {subject}. {cause}")
        elif always:
            who = "every group" if len(always) == len(cut) else listed(always, 5)
            yield WarningText("too_few_rows", f"{subject} is in every set of {who}. {cause}")
        elif pushed and cell["rows"][smallest] < roomy:
            subject = "on average, a label" if label is None else subject
            text = f"{subject} is in {share:.0%} of sets, against {plain:.0%} of plain ones"
            yield WarningText("too_few_rows", f"{text}. {cause}")
