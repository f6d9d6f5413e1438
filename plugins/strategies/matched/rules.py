"""Builds the list of rules that ``matched`` picks from, all of which keep the gap at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from faircover.core.rates.bounds import Array
from faircover.core.rates.pairing import Partition
from faircover.plugin_api import Goal, InputError, Rows, Score
from faircover.plugins.strategies.matched.controls import Control
from faircover.plugins.strategies.matched.cuts import ALWAYS, RankedCell, hits
from faircover.plugins.strategies.matched.path import Choices, merged
from faircover.plugins.strategies.matched.ranks import (
    Preference,
    RankPlanner,
    Ranks,
    covering_top,
    some_band_fits,
)
from faircover.plugins.strategies.matched.shared import SharedThresholds, hits_under, most_equal

TIE_STREAM = 7
"""Saved predictors rely on this stream of draws."""

# The share of the closeness that the window for ties takes: at least, and at most.
_NARROW, _WIDE = 0.04, 0.25
_ROWS_TO_TRUST_LABELS = 100
_FREE_STEPS = 80
_FEWEST_TRIES = 5  # with fewer bands than this, want of rows is as much to blame as ties
_JUST_ABOVE = 1e-6  # clears the rounding of two float32 scores


@dataclass(frozen=True)
class Scored:
    """Rows as arrays. A row without a label has the label -1."""

    probabilities: Array
    scores: Array
    labels: Array
    groups: Array
    draws: Array
    has_ids: bool

    @classmethod
    def of(cls, rows: Rows, score: Score) -> "Scored":
        scores = score.table(rows) if len(rows) else rows.probabilities.double()
        parts = (
            rows.probabilities,
            scores,
            rows.with_labels().labels,
            rows.groups.codes,
            rows.noise(TIE_STREAM),
        )
        probabilities, table, labels, groups, draws = (part.cpu().numpy() for part in parts)
        return cls(probabilities, table, labels, groups, draws, rows.id_keys is not None)

    @cached_property
    def truths(self) -> Array:
        """Each label's chance of being true. The fewer the labels, the more the model counts."""
        known, classes = self.labels >= 0, self.scores.shape[1]
        trust = known.sum() / (known.sum() + _ROWS_TO_TRUST_LABELS * classes)
        truths = (1 - trust) * self.probabilities.astype(float)
        truths[known, self.labels[known]] += trust * len(known) / max(1, known.sum())
        return np.asarray(truths)

    def by_group(self, count: int) -> list[Array]:
        order = self.groups.argsort(kind="stable")
        return np.split(order, np.bincount(self.groups, minlength=count).cumsum()[:-1])

    def sets(self, cut: Array) -> Array:
        """Under a rule ``(groups, classes, 2)``."""
        cuts = cut[self.groups]
        return hits(self.scores, self.draws[:, None], cuts[..., 0], cuts[..., 1])

    def cells(self, control: Control, count: int) -> list[Array]:
        """Each group's rows that the control's rate counts."""
        inside = control.comparisons[0].counted(torch.from_numpy(self.labels)).numpy()
        return [own[inside[own]] for own in self.by_group(count)]

    def plain_threshold(self, alpha: float) -> float:
        known = self.labels >= 0
        if known.sum() >= _ROWS_TO_TRUST_LABELS:
            true = self.scores[known, self.labels[known]]
            return float(np.quantile(true, 1 - alpha, method="higher"))
        order = self.scores.ravel().argsort()
        reached = self.truths.ravel()[order].cumsum()
        place = reached.searchsorted((1 - alpha) * reached[-1]) if len(order) else None
        return np.inf if place is None else float(self.scores.ravel()[order[place]])


def only_top_fits(controls: Sequence[Control], rows: Rows, alpha: float, delta: float) -> bool:
    """Whether every rate is a cell's coverage, and small cells hold all of them near 1.

    Then coverage follows from the ranks. Only the rows' labels and groups are read.
    """
    labels, groups = rows.with_labels().labels.cpu(), rows.groups.codes.cpu()
    covered = torch.zeros(len(rows.classes), dtype=torch.bool)
    for control in controls:
        members = control.comparisons[0].members
        own_label = members.nonzero()[:, 0].tolist() == [control.key]
        if not (control.may_fill and (own_label or control.key == "true")):
            return False
        inside = control.comparisons[0].counted(labels)
        sizes = groups[inside].bincount(minlength=len(rows.groups.names)).numpy()
        rare = sizes.sum() <= alpha * len(rows)  # so that it might be left out of every set
        if rare or some_band_fits(control, sizes, delta / len(controls) / 2):
            return False
        covered |= members
    return bool(covered.all())


def check_room_among_ties(
    planner: RankPlanner, lists: Sequence[Ranks], runs: Sequence[Array]
) -> None:
    """Refuses ties that would leave no list near the plain sets a place in its windows."""
    windows = planner.windows / planner.sizes.clip(min=1)
    room = np.prod([1 - (own - w).clip(0).sum() for own, w in zip(runs, windows, strict=True)])
    near = [entry.kind for entry in lists if planner.is_near(entry)]
    needs_band = set(near) <= {"inner"} and any(entry.kind == "inner" for entry in lists)
    if needs_band and room * max(len(near), _FEWEST_TRIES) < 1:
        raise InputError(
            "so many rows have equal probabilities that no thresholds can give the groups close "
            "rates. A draw for each row breaks such ties: give each row an id with ids=, now and "
            "at prediction. Or use a model with finer probabilities"
        )


@dataclass
class RuleList:
    """``planning`` rows choose ranks, and ``ranking`` rows turn them into thresholds.

    ``delta`` is None for a complete population. With ``at_top`` there is one rule, which covers
    each cell, and nothing is planned. ``tied`` says afterwards whether ties ruled out many.
    A threshold that all groups share is tested within ``partitions``, by ``melded`` bounds or not.
    """

    controls: Sequence[Control]
    planning: Scored
    ranking: Scored
    goal: Goal
    groups: int
    delta: float | None
    at_top: bool = False
    partitions: Sequence[Partition] = ()
    melded: bool = True
    tied: bool = False
    planned: dict[int | None, list[tuple[Array, Ranks, Array]]] = field(default_factory=dict)

    def cuts(self) -> Array:
        """``(rules, groups, classes, 2)``: a threshold, and the largest draw that ties with it."""
        classes = self.ranking.scores.shape[1]
        cuts = {control.label: self._controlled(control) for control in self.controls}
        free = [] if None in cuts else [k for k in range(classes) if k not in cuts]
        cuts |= {label: self._free(label) for label in free}
        if not all(map(len, cuts.values())):
            return np.empty((0, self.groups, classes, 2))
        choices = [self._measured(label, own) for label, own in cuts.items()]
        steps = merged(choices, self.goal.alpha)
        rules = np.empty((len(steps), self.groups, classes, 2))
        for own, picks in zip(choices, steps.T, strict=True):
            columns = slice(None) if own.label is None else slice(own.label, own.label + 1)
            rules[:, :, columns] = own.cuts[picks][:, :, None]
        if not self.goal.criterion.sees_sets or None in cuts or self._has_atoms:
            return rules
        # A rate of decisions follows from one threshold only where no set is empty.
        for label in free:
            least = 1 + _JUST_ABOVE - rules[:, :, 1 - label, 0]
            rules[:, :, label, 0] = np.maximum(rules[:, :, label, 0], least)
        with np.errstate(invalid="ignore"):
            if self.at_top:  # there, any higher threshold keeps both promises
                lacking = 1 + _JUST_ABOVE - rules[..., 0].sum(axis=2, keepdims=True)
                rules[..., 0] += np.fmax(lacking, 0) / 2
            empty = rules[..., 0].sum(axis=2) < 1 + _JUST_ABOVE / 2
        return np.asarray(rules[~empty.any(axis=1)])

    def label_shares(self, cut: Array) -> Array:
        """``(2, classes)``: how often the ranking rows' sets hold a label, and their plain ones."""
        rows, sets = self.ranking, self.ranking.sets(cut)
        counts = np.stack([sets.sum(axis=0), (rows.scores <= self._plain).sum(axis=0)])
        return np.asarray(counts / max(1, len(sets)))

    @cached_property
    def _has_atoms(self) -> bool:
        return any(np.isneginf(part.scores).any() for part in (self.planning, self.ranking))

    @cached_property
    def _members(self) -> list[Array]:
        return self.ranking.by_group(self.groups)

    @cached_property
    def _plain(self) -> float:
        return self.planning.plain_threshold(self.goal.alpha)

    def _controlled(self, control: Control) -> Array:
        rows, members = self.ranking, self.ranking.cells(control, self.groups)
        keys, sizes = control.keys(rows.scores, rows.labels), np.array(list(map(len, members)))
        costs = (np.array(list(map(len, self._members))) + 0.5) / (len(keys) + self.groups / 2)
        level = self.delta and self.delta / len(self.controls)
        shared: list[tuple[Array, Ranks, Array]] = []
        if self.at_top and level:
            windows = np.ones_like(sizes)
            lists = [covering_top(control, sizes, costs, self.goal.alpha, level)]
        else:
            windows = self._windows(control, sizes)
            planner = RankPlanner(control, self._preference(control), sizes, windows, costs)
            if level and self.goal.criterion.sees_sets:
                shared, level = self._shared(control, [np.sort(keys[m]) for m in members], level)
            lists = planner.plan(level) if level else planner.without_law()
            if level and not (rows.has_ids or shared):
                check_room_among_ties(planner, lists, self._planning_runs(control))
        has_atom = self._has_atoms or control.label is None
        cells = [
            RankedCell.of(keys[own], rows.draws[own], int(window), control.atom, has_atom)
            for own, window in zip(members, windows, strict=True)
        ]
        usable = []
        for entry in lists:
            cuts = [
                cell.cut(int(r), entry.kind) for cell, r in zip(cells, entry.ranks, strict=True)
            ]
            usable += [] if None in cuts else [(np.array(cuts), entry, sizes)]
        inner = sum(entry.kind == "inner" for entry in lists)
        self.tied |= not self._has_atoms and len(lists) - len(usable) > max(2, inner / 2)
        usable = shared + usable
        if level and self.goal.criterion.sees_sets and usable:
            ranks = np.array([entry.ranks for _, entry, _ in usable])
            kept = most_equal(ranks, [cell.keys for cell in cells])
            # Only full sets are sure to cover, so they stay.
            usable = [p for i, p in enumerate(usable) if i in kept or np.isposinf(p[0][:, 0]).all()]
        self.planned[control.label] = usable
        return np.array([cuts for cuts, *_ in usable])

    def _shared(
        self, control: Control, cells: Sequence[Array], level: float
    ) -> tuple[list[tuple[Array, Ranks, Array]], float]:
        """The shared thresholds that pass, and the level that is left for ranks."""
        rows, sizes = self.planning, np.array(list(map(len, cells)))
        keys = control.keys(rows.scores, rows.labels)
        planning = [np.sort(keys[own]) for own in rows.cells(control, self.groups)]
        search = SharedThresholds(control, self.goal.criterion, self.partitions, self.melded)
        thresholds = search.plan(planning, self._plain, sizes, level / 2)
        if not len(thresholds):
            return [], level
        return [
            (
                np.tile([t, 1.0], (self.groups, 1)),
                Ranks(hits_under(cells, t), "shared", level / 2),
                sizes,
            )
            for t in search.passed(thresholds, cells, level / 2)
        ], level / 2

    def _planning_runs(self, control: Control) -> list[Array]:
        """For each group, the share of its cell in each run of equal rows that ids would split."""
        rows, runs = self.planning, []
        pairs = np.stack([control.keys(rows.scores, rows.labels), rows.draws])
        for own in rows.cells(control, self.groups):
            split = pairs[:, own[pairs[0, own] > control.atom]]
            counts = np.unique(split, axis=1, return_counts=True)[1] if split.size else np.ones(1)
            runs.append((counts - 1) / max(1, len(own)))
        return runs

    def _windows(self, control: Control, sizes: Array) -> Array:
        """Room for a run of equal rows, judged from the planning rows."""
        rows, closeness = self.planning, self.goal.criterion.closeness
        pairs = np.stack([control.keys(rows.scores, rows.labels), rows.draws])
        repeats = np.unique(pairs, axis=1, return_counts=True)[1] if pairs.size else np.ones(1)
        tied_share = float((repeats * (repeats - 1)).sum()) / max(1, len(rows.draws)) ** 2
        share = np.clip(3 * tied_share, _NARROW * min(closeness, 0.1), _WIDE * closeness)
        return np.asarray(1 + share * sizes).astype(int)

    def _preference(self, control: Control) -> Preference:
        rows, members = self.planning, control.comparisons[0].members.numpy()
        keys, weights, groups = rows.scores.ravel(), (rows.truths * members).ravel(), rows.groups
        if control.key == "true":
            groups = groups.repeat(len(members))
        else:
            keys = control.keys(rows.scores, rows.labels)
            weights = np.ones(len(keys)) if members.all() else rows.truths @ members
        order = np.lexsort([np.resize(rows.draws, len(keys)), keys])
        return Preference(keys[order], weights[order], groups[order], self._plain)

    def _free(self, label: int) -> Array:
        """A label that no metric looks at has one threshold for all groups."""
        scores = self.ranking.scores[:, label]
        finite = scores[np.isfinite(scores)]
        shares = np.linspace(0, 1, _FREE_STEPS)
        steps = np.quantile(finite, shares, method="lower") if len(finite) else finite
        cuts = np.array([*((step, 1.0) for step in np.unique(steps)), ALWAYS])
        return np.repeat(cuts[:, None], self.groups, axis=1)

    def _measured(self, label: int | None, cuts: Array) -> Choices:
        rows, columns = self.ranking, slice(None) if label is None else label
        keys = [rows.scores[own, columns].ravel() for own in self._members]
        values = [rows.truths[own, columns].ravel() for own in self._members]
        return Choices.measured(label, cuts, keys, values, max(1, len(rows.scores)))
