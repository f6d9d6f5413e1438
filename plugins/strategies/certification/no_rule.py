"""Why no rule was found where full sets are no fallback, and what would find one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from faircover.core.threshold import rows_needed
from faircover.core.wording import is_small, round_up
from faircover.plugin_api import InputError, Rows, conformal_threshold
from faircover.plugins.strategies.certification.gap_tests import (
    GapTest,
    cell_size,
    gap_tests_of_sets,
)
from faircover.plugins.strategies.certification.pipeline import Request, with_unlabelled

# The least shares of the rows that test a rule, and that pick one.
_TESTING_SHARE, _PICKING_SHARE = 0.6, 0.22
_GROWTHS = 2.0 ** np.arange(1, 8)
_ALPHAS = (0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4)
_LARGEST_CLOSENESS, _RARE = 0.5, 0.01


@dataclass(frozen=True)
class _Family(GapTest):
    """Groups that are compared, with their counts under plain sets.

    ``level`` is that of their test, and None where the gap is counted.
    """

    level: float | None

    def bound(self, growth: float = 1.0, equal: bool = False) -> float:
        """What a test would reach on so many times the rows; with ``equal``, at equal rates."""
        counts = self.counts
        if not counts.rows.all():
            return math.inf
        if equal:
            shares = counts.rows / counts.rows.sum()
            squares = None if counts.squares is None else counts.squares.sum() * shares
            counts = replace(counts, hits=counts.hits.sum() * shares, squares=squares)
        contrast, tested = self.comparison.contrast, counts.scaled(_TESTING_SHARE * growth)
        if self.level is None:
            return float(np.nan_to_num(contrast.gap(counts), nan=math.inf))
        # Cut-offs by group can make the rates equal, but then share delta among many rules.
        level = self.level / 10 if equal else self.level
        return contrast.upper(tested, level, False) if tested.rows.all() else math.inf

    @property
    def clearly_unfair(self) -> bool:
        if not self.counts.rows.all() or is_small(self.counts.rows.min()):
            return False
        if self.level is None:
            return self.limit < self.bound() < math.inf
        return self.comparison.contrast.lower(self.counts, self.level) > self.limit


def no_rule_error(rows: Rows, request: Request) -> InputError:
    """The error for a search that found nothing. It judges the cause from plain conformal sets."""
    score, goal, by_group = request.score, request.goal, request.by_group
    level = None if goal.complete else request.delta / 2
    counted = goal.unlabelled if goal.unlabelled and goal.complete else with_unlabelled(rows, goal)
    scores, true_scores = score.table(counted), score.true_label(rows)

    def plain(alpha: float) -> tuple[Tensor, list[_Family]]:
        sets = scores <= conformal_threshold(true_scores, alpha)
        tests = [
            _Family(**vars(test), level=level) for test in gap_tests_of_sets(sets, counted, goal)
        ]
        return sets, [t for c in goal.criterion.comparisons for t in tests if t.comparison is c]

    opening = (
        f"no rule was found that keeps {goal.coverage} coverage and shows that {goal.criterion}. "
        "Full sets do not meet this metric, so there is no fallback."
    )
    if _PICKING_SHARE * len(rows) < rows_needed(goal.alpha):
        return InputError(
            f"{opening} There are too few labelled rows for alpha={goal.alpha:g}: it takes "
            f"{round_up(rows_needed(goal.alpha) / _PICKING_SHARE):,} to set coverage, and more to "
            "show the gap. Gather more, or accept a larger alpha"
        )
    sets, families = plain(goal.alpha)
    worst = max(
        families, key=lambda own: (own.bound(equal=True) > own.limit, own.bound() / own.limit)
    )
    cause, remedies = _cause(worst, by_group)
    remedies = [*_fewer_labels(families, by_group), *remedies]
    for alpha in (alpha for alpha in _ALPHAS if alpha > goal.alpha):
        if all(own.bound() <= own.limit for own in plain(alpha)[1]):
            remedies.append(f"accept an alpha of {alpha:g}")
            break
    bound = max(min(own.bound(), own.bound(equal=by_group)) for own in families)
    if goal.criterion.closeness < bound <= _LARGEST_CLOSENESS:
        remedies.append(f"accept a closeness of {math.ceil(100 * bound) / 100:g}")
    remedies = remedies or ["use a fairer or a more accurate model"]
    return InputError(
        f"{opening} {_described(sets, rows.classes)} {cause} To find a rule, "
        f"{'; or '.join(remedies)}. Settings chosen from these rows must be certified on new ones"
    )


def _described(sets: Tensor, classes: Sequence[str]) -> str:
    alone = (sets & (sets.sum(dim=1, keepdim=True) == 1)).double().mean(dim=0).tolist()
    decided = ", ".join(
        f"{share:.0%} {name!r}" for name, share in zip(classes[:6], alone, strict=False)
    )
    return f"One threshold for all would refer {max(0, 1 - sum(alone)):.0%} and decide {decided}."


def _cause(worst: _Family, by_group: bool) -> tuple[str, list[str]]:
    comparison, counts = worst.comparison, worst.counts
    smallest = int(counts.rows.argmin())
    size, name = int(counts.rows[smallest]), worst.groups[smallest]
    label = "" if comparison.label_name is None else f" for {comparison.label_name!r}"
    if comparison.contrast.is_ratio and counts.hits.sum() < _RARE * counts.rows.sum():
        return f"The rate{label} is under {_RARE:.0%}, too rare for its ratio to be shown.", []
    cause, remedies = f"Its gap{label} cannot be shown to be within the limit.", []
    if unfair := worst.clearly_unfair:
        rates = comparison.contrast.rates(counts)
        cause = (
            f"Its gap{label} is {worst.gap:.2f}, between "
            f"{worst.groups[int(rates.argmin())]!r} and {worst.groups[int(rates.argmax())]!r}."
        )
    matched = "use the strategy matched, which gives each group its own cut-offs"
    if unfair and not by_group and worst.bound(equal=True) <= worst.limit:
        return cause, [matched]
    if worst.level is None:
        return cause, []
    whole = int(counts.group_rows[smallest])
    cause += f" The smallest cell is {comparison.describe(name)}, with {cell_size(size, whole)}."
    if len(worst.groups) > 2 and 4 * size < counts.rows.mean():
        remedies.append(f"merge {name!r} with another group")
    enough = (g for g in _GROWTHS if worst.bound(g, equal=True) <= worst.limit)
    growth = None if is_small(size) else next(enough, None)
    more = f"about {growth:g} times the rows" if growth else f"many more rows of {name!r}"
    more += ", even without labels" * (not comparison.needs_labels)
    return cause, [*remedies, f"gather {more}" + f", and {matched}" * (not by_group)]


def _fewer_labels(families: Sequence[_Family], by_group: bool) -> list[str]:
    """Every label is compared by default, and the ratio of a rare decision is hard to show."""
    needs: dict[str | None, float] = {}
    for own in families:
        label = own.comparison.label_name
        needs[label] = max(needs.get(label, 0.0), own.bound(equal=by_group) / own.limit)
    # These bounds are wider than the tests' own, by up to about half.
    easy = [
        repr(k) for k, need in needs.items() if need <= 1.5 and 1.5 * need < max(needs.values())
    ]
    if not easy or None in needs or max(needs.values()) <= 1:
        return []
    return [f"compare only the decision {' or '.join(easy)}, with positive_labels="]
