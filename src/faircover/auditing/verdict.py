"""Judges a metric or a gate: its figure, an interval for the true one, and the verdict."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from faircover.core.rates.bounds import Array, clopper_pearson
from faircover.core.rates.comparison import Comparison
from faircover.core.rates.contrast import ROUNDING, Counts
from faircover.core.rates.pairing import Partition
from faircover.core.wording import number, round_up

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
POWER = 0.8
"""The chance that ``rows_to_decide`` rows settle a verdict, if the true rates are as observed."""
_MOST_GROWTH = 1000


def overall_verdict(verdicts: Iterable[str | None]) -> str | None:
    """The gravest of the verdicts; None if there is none."""
    given = set(verdicts)
    return next((verdict for verdict in (FAIL, INCONCLUSIVE, PASS) if verdict in given), None)


def verdict_of(interval: Sequence[float], most: float | None, defined: bool = True) -> str | None:
    """Whether a figure with this interval is at most ``most``."""
    if most is None:
        return None
    if interval[0] > most:
        return FAIL
    return PASS if defined and interval[1] <= most else INCONCLUSIVE


@dataclass(frozen=True)
class Counted:
    """One comparison among the groups of one partition. ``counts`` are by crossed group."""

    comparison: Comparison
    partition: Partition
    counts: Counts

    @cached_property
    def families(self) -> list[Counts]:
        return self.partition.by_family(self.counts)

    @cached_property
    def gap(self) -> float:
        return float(np.max(list(map(self.comparison.contrast.gap, self.families))))

    def pair(self, family: int, high: Array, low: Array) -> dict[str, Any]:
        """This comparison, with the family's groups where ``high`` peaks and ``low`` is least."""
        highest = high.argsort(kind="stable")[-1]
        lowest = next(g for g in low.argsort(kind="stable") if g != highest)
        groups = [
            self.partition.names[self.partition.families[family][g]] for g in (highest, lowest)
        ]
        return {"label": self.comparison.label_name, "cell": self.comparison.cell, "groups": groups}


@dataclass(frozen=True)
class Judge:
    """The terms of one audit.

    One pair of groups or one gate is enough to fail, so that chance of error is shared: equally
    among the ``checks``, which are the gates and the metrics as one, and then among the ordered
    ``pairs`` of every comparison.
    """

    confidence: float
    pairs: int
    checks: int = 1

    @property
    def level(self) -> float:
        """The chance of error at each end of an interval."""
        return (1 - self.confidence) / 2

    @property
    def pair_level(self) -> float:
        """The chance of a false failure that one pair of groups gets."""
        return self.level / self.checks / self.pairs

    def gate(self, hits: float, rows: float, limit: float, *, floor: bool) -> dict[str, Any]:
        """The entry of a share that must be at least, or at most, ``limit``."""
        counts = np.array(hits), np.array(rows)
        passing = clopper_pearson(*counts, self.level)
        failing = clopper_pearson(*counts, self.level / self.checks)
        low, high = map(float, (passing[0], failing[1]) if floor else (failing[0], passing[1]))
        verdict = verdict_of([-high, -low], -limit) if floor else verdict_of([low, high], limit)
        value = hits / rows if rows else None
        return {"value": value, "interval": [low, high], "limit": limit, "verdict": verdict}

    def interval(
        self, counted: Sequence[Counted], growth: float = 1.0, errors: float = 0.0
    ) -> list[float]:
        """Bounds on the true gap from ``growth`` times these rows, wider by standard ``errors``."""
        levels = [self.pair_level, self.level]
        if errors:
            levels = [float(ndtr(ndtri(level) - errors)) for level in levels]
        low = high = 0.0
        for item in sorted(counted, key=lambda item: -np.nan_to_num(item.gap)):
            for counts in item.families:
                whole = counts.scaled(growth)
                low = item.comparison.contrast.lower(whole, levels[0], at_least=low)
                high = item.comparison.contrast.upper(whole, levels[1], at_least=high)
        return [low, high]

    def judge(self, counted: Sequence[Counted], closeness: float | None) -> dict[str, Any]:
        """One metric's entry in the report."""
        details = [self._detail(item) for item in counted]
        empty = [
            item.comparison.describe(group)
            for item, detail in zip(counted, details, strict=True)
            for group, cell in detail["groups"].items()
            if cell["rate"] is None or not cell["rows"]
        ]
        comparable = [item for item in counted if len(item.partition.names) > 1]
        defined = not empty and len(comparable) == len(counted)
        defined = defined and not any(math.isnan(item.gap) for item in counted)
        first = counted[0].comparison
        interval = self.interval(comparable) if comparable else [0.0, first.largest]
        verdict = verdict_of(interval, closeness, defined)
        worst = max(counted, key=lambda item: item.gap) if defined else None
        within = None
        if closeness is not None:
            ranges = (i.comparison.contrast.range_gap(c) for i in counted for c in i.families)
            within = defined and max(map(float, ranges)) <= closeness + ROUNDING
        undecided = verdict == INCONCLUSIVE and defined
        entry = {
            "gap": worst and worst.gap,
            "interval": interval,
            "closeness": closeness,
            "verdict": verdict,
            "within_closeness": within,
            "worst": worst and _worst_pair(worst),
            "failing": self._failing(comparable, interval[0]) if verdict == FAIL else None,
            "rows_to_decide": self._rows_to_decide(counted, closeness) if undecided else None,
            "empty_cells": empty,
            "measures": _measures(first),
            "needs_labels": any(item.comparison.needs_labels for item in counted),
            "comparisons": details,
        }
        if first.contrast.is_ratio:
            entry["ratio"] = worst and 1 - worst.gap
            entry["ratio_interval"] = [1 - interval[1], 1 - interval[0]]
        return entry

    def _detail(self, item: Counted) -> dict[str, Any]:
        contrast, partition = item.comparison.contrast, item.partition
        counts = item.counts.map(partition.pool)
        columns = (counts.rows, contrast.rates(counts), *contrast.rate_bounds(counts, self.level))
        return {
            "label": item.comparison.label_name,
            "cell": item.comparison.cell,
            "attribute": partition.attribute,
            "reference": None
            if partition.reference is None
            else partition.names[partition.reference],
            "gap": number(item.gap),
            "groups": {
                name: {"rows": int(rows), "rate": number(rate), "interval": [low, high]}
                for name, rows, rate, low, high in zip(
                    partition.names, *(column.tolist() for column in columns), strict=True
                )
            },
        }

    def _failing(self, counted: Sequence[Counted], lower_end: float) -> dict[str, Any]:
        """The comparison and the pair behind a failure. A wider gap elsewhere may be noise."""
        level = self.pair_level
        item, family, counts = max(
            ((item, *entry) for item in counted for entry in enumerate(item.families)),
            key=lambda c: c[0].comparison.contrast.lower(c[2].scaled(1), level, 0.999 * lower_end),
        )
        return item.pair(family, *item.comparison.contrast.rate_bounds(counts, level**0.5))

    def _rows_to_decide(self, counted: Sequence[Counted], closeness: float | None) -> int | None:
        """About how many rows would settle the verdict with the chance ``POWER``."""
        # Half of the allowance to each side, since near a gap of 0 either may miss the limit.
        errors = float(ndtri((1 + POWER) / 2))

        def decides(growth: float) -> bool:
            return verdict_of(self.interval(counted, growth, errors), closeness) != INCONCLUSIVE

        too_few, enough = 1.0, float(_MOST_GROWTH)
        if not decides(enough):
            return None
        while enough > 1.15 * too_few:
            growth = math.sqrt(too_few * enough)
            too_few, enough = (too_few, growth) if decides(growth) else (growth, enough)
        return round_up(enough * counted[0].counts.group_rows.sum())


def _measures(comparison: Comparison) -> str:
    """What a rate is made of: whether a set holds a label, another event, or a quantity."""
    if comparison.set_metric is None:
        return "inclusion"
    return "quantity" if comparison.contrast.takes_quantities else "event"


def _worst_pair(item: Counted) -> dict[str, Any]:
    """The groups with the highest and the lowest rate, where the gap is widest."""
    contrast = item.comparison.contrast
    family = int(np.argmax(list(map(contrast.gap, item.families))))
    rates = contrast.rates(item.families[family])
    return item.pair(family, rates, rates)
