"""Certifies whole tables of thresholds, as a metric of the set needs.

One share of the labelled rows plans a family of rules, and a second picks the one that keeps
coverage. Both then plan larger rules, which the remaining rows test in a fixed order. The rule that
is deployed has itself passed, and contains the sets of the one that was picked.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from faircover.core.rates.bounds import Array
from faircover.core.rates.contrast import ROUNDING
from faircover.core.rates.tally import Tally
from faircover.plugin_api import Goal, Promise, Rows, Score, WarningText
from faircover.plugins.strategies.certification.certificate import GapTest, cell_size, certificate
from faircover.plugins.strategies.certification.complete import counted_promise
from faircover.plugins.strategies.certification.fixed_sequence import fallback_procedure
from faircover.plugins.strategies.certification.no_rule import no_rule_error
from faircover.plugins.strategies.certification.pilot import (
    in_fixed_order,
    leans_on_unlabelled,
    with_unlabelled,
)
from faircover.plugins.strategies.certification.rule_path import (
    candidate_rules,
    margin_errors,
    start_shares,
)
from faircover.plugins.strategies.certification.rule_search import STEPS, RuleSearch
from faircover.plugins.strategies.thresholds.nested import conformal_step, last_miss

_PLANNING_SHARE, _MOST_PLANNING_ROWS = 0.4, 12_000
_FAMILY_SHARE, _FAMILY_STEPS = 0.4, 800


@dataclass(frozen=True)
class Division:
    """``planning`` holds the ``family`` and the ``picking`` rows, and none of ``testing``."""

    family: Rows
    picking: Rows
    planning: Rows
    testing: Rows


def divide(rows: Rows, goal: Goal) -> Division:
    more = goal.unlabelled
    if more and goal.complete:
        return Division(*rows.split(_FAMILY_SHARE), more, more)
    if more and leans_on_unlabelled(rows, goal):
        share = min(_PLANNING_SHARE / 2, _MOST_PLANNING_ROWS / len(more))
        extra, testing = in_fixed_order(more).split(share)
        family, picking = rows.split(_FAMILY_SHARE)
        return Division(family.joined(extra), picking, rows.joined(extra), testing)
    planning, testing = rows.split(min(_PLANNING_SHARE, _MOST_PLANNING_ROWS / len(rows)))
    return Division(*planning.split(_FAMILY_SHARE), planning, with_unlabelled(testing, goal))


def certify_rule(
    rows: Rows,
    score: Score,
    goal: Goal,
    delta: float,
    bounds: str,
    *,
    by_group: bool,
    classwise: bool,
) -> tuple[Tensor, Promise]:
    """Thresholds ``(groups, classes)``, with one row unless ``by_group``, and their promise."""
    parts, criterion, melded = divide(rows, goal), goal.criterion, bounds == "melded"
    testing = _Testing(
        score.table(parts.testing).cpu(), parts.testing.with_labels(), goal, by_group
    )

    def search_on(part: Rows) -> RuleSearch:
        own = part.with_labels().labels
        ratios = [
            max(1, int(c.counted(testing.rows.labels).sum())) / max(1, int(c.counted(own).sum()))
            for c in criterion.comparisons
        ]
        scores = score.table(part)
        return RuleSearch(scores, part, criterion, ratios, by_group=by_group, classwise=classwise)

    shape = (len(rows.groups.names) if by_group else 1, len(rows.classes))
    full, floor, rules = np.full(shape, np.inf), np.full(shape, np.inf), np.empty((0, *shape))
    if len(parts.family) and len(parts.picking):
        floor = _covering_rule(search_on(parts.family), parts.picking, score, goal, by_group)
    search, passed = search_on(parts.planning) if np.isfinite(floor).any() else None, {}
    if search and goal.complete:
        rules = candidate_rules(search, floor, np.zeros(len(criterion.comparisons)), 0.05)
        passed = {i: 1.0 for i, rule in enumerate(rules) if testing.meets(rule)}
    elif search:
        errors = margin_errors(search, search.position_above(floor), delta / 2, melded)
        noise = math.sqrt(1 + max(search.ratios))
        rules = candidate_rules(search, floor, errors, noise)
        shares = start_shares(search, rules, errors, noise, delta / 2)
        passed = testing.certified(rules, delta * shares, melded)
    if passed:
        assert search is not None
        best = min(passed, key=lambda index: search.cost(search.sets(rules[index])).sum())
        rule, level = rules[best], passed[best]
    elif all(comparison.full_sets_have_no_gap for comparison in criterion.comparisons):
        rule, level = full, None
    else:
        raise no_rule_error(rows, score, goal, delta, by_group=by_group)
    tests, warnings = testing.tests(rule, level), testing.about_cost(rule, floor)
    if goal.complete:
        return torch.from_numpy(rule), counted_promise(_widest(tests), warnings, {})
    text, record = certificate(tests, criterion, delta, bounds, len(parts.testing))
    return torch.from_numpy(rule), Promise(
        text, warnings, {"certificate": record}, coverage_rows=len(parts.picking)
    )


def _covering_rule(
    search: RuleSearch, picking: Rows, score: Score, goal: Goal, by_group: bool
) -> Array:
    """The conformal choice from a family through the cheapest rule that looks fair and covers."""
    labels = search.labels.numpy()
    true = search.scores[np.arange(len(labels)), labels][labels >= 0]
    plain = np.quantile(true, 1 - goal.alpha, method="higher") if len(true) else np.inf
    start = search.position_above(np.full(search.grid.shape[:2], plain))
    no_margin = [0.0] * len(goal.criterion.comparisons)
    centre = search.descend(start, 0 * start, no_margin, 1 - goal.alpha)
    shares = np.linspace(-1, 1, _FAMILY_STEPS + 1)
    # Downward, all thresholds fall by the same number of steps, so that an unfair one is not lost.
    family = np.array(
        [
            search.thresholds((centre + share * (STEPS - centre if share > 0 else STEPS)).clip(0))
            for share in shares
        ]
    )
    groups = picking.groups.codes.cpu().numpy() * by_group
    misses = last_miss(
        family, groups, picking.labels.cpu().numpy(), score.true_label(picking).cpu().numpy()
    )
    return np.asarray(family[min(conformal_step(misses, len(family), goal.alpha), len(family) - 1)])


@dataclass(frozen=True)
class _Testing:
    """The rows that test, or the complete population."""

    scores: Tensor
    rows: Rows
    goal: Goal
    by_group: bool

    def tally(self, rule: Array) -> Tally:
        rows, codes = self.rows, self.rows.groups.codes.cpu()
        sets = self.scores <= torch.from_numpy(rule)[codes * self.by_group]
        comparisons = self.goal.criterion.comparisons
        return Tally.count(sets, rows.labels.cpu(), codes, len(rows.groups.names), comparisons)

    def tests(self, rule: Array, level: float | None) -> list[GapTest]:
        criterion, tests = self.goal.criterion, []
        counts = self.tally(rule).counts(criterion.comparisons)
        for partition in criterion.pairing.partitions(self.rows.groups.grouping):
            for comparison, whole in zip(criterion.comparisons, counts, strict=True):
                for family, own in zip(partition.families, partition.by_family(whole), strict=True):
                    kept = np.flatnonzero((own.rows > 0) | (not self.goal.complete))
                    names = [partition.names[g] for g in family[kept]]
                    tests += [GapTest(comparison, names, own.take(kept), level)] * (len(kept) > 1)
        return tests

    def meets(self, rule: Array) -> bool:
        limit = self.goal.criterion.limit
        return all(
            test.comparison.contrast.gap(test.counts) <= limit(test.comparison) + ROUNDING
            for test in self.tests(rule, None)
        )

    def certified(self, rules: Array, levels: Array, melded: bool) -> dict[int, float]:
        """The level at which each certified rule passed."""
        limit = self.goal.criterion.limit

        def passes(steps: slice, carried: Array) -> Array:
            passed, level = np.zeros((1, len(rules[steps])), bool), float(carried[0])
            for index, rule in enumerate(rules[steps]):
                passed[0, index] = all(
                    test.counts.rows.all()
                    and test.comparison.contrast.passes(
                        test.counts, limit(test.comparison), level, melded
                    )
                    for test in self.tests(rule, level)
                )
                if not passed[0, index]:
                    break
            return passed

        (reached,) = fallback_procedure(levels, passes)
        return {int(index): float(reached[index]) for index in np.flatnonzero(reached)}

    def referred(self, rule: Array) -> float:
        return 1 - float(self.tally(rule).decided.sum()) / max(1, len(self.rows))

    def about_cost(self, rule: Array, floor: Array) -> list[str]:
        """A warning if the rule has given up most of the decisions that coverage allowed."""
        before, after = self.referred(floor), self.referred(rule)
        if np.isfinite(rule).any() and after - before <= 0.75 * (1 - before):
            return []
        opening = "only full sets meet the criterion"
        if np.isfinite(rule).any():
            opening = (
                f"the criterion has {after:.0%} of rows referred, where coverage needs {before:.0%}"
            )
        return [WarningText("no_useful_rule", f"{opening}. {self._remedies()}")]

    def _remedies(self) -> str:
        tests = self.tests(
            np.full((len(self.rows.groups.names), self.scores.shape[1]), np.inf), None
        )
        limit = self.goal.criterion.limit
        cells = [
            (
                int(n),
                int(whole),
                t.comparison.describe(g),
                t.comparison.largest / limit(t.comparison),
            )
            for t in tests
            for g, n, whole in zip(t.groups, t.counts.rows, t.counts.group_rows, strict=True)
        ]
        count, whole, cell, _ = min(cells, default=(0, 0, "empty", 0.0))
        unlabelled = "" if self.goal.criterion.needs_labels else ", even without labels,"
        rows = cell_size(count, whole)
        more = f"The smallest cell is {cell}, with {rows}: more{unlabelled} may help. "
        # A margin is about the measure's range over the root of the rows.
        scarce = not self.goal.complete and any(n < 2 * steps**2 for n, *_, steps in cells)
        other = "" if self.by_group else ", a strategy with cut-offs by group such as matched"
        return f"{more * scarce}Try a larger closeness{other}, or a fairer model"


def _widest(tests: Sequence[GapTest]) -> float:
    return float(np.max([test.comparison.contrast.gap(test.counts) for test in tests], initial=0))
