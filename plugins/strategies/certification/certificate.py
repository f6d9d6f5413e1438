"""The counts behind a bound on the gap, from which anyone can compute it again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from faircover.core.rates.comparison import Comparison
from faircover.core.wording import counted, is_small
from faircover.plugin_api import Counts, Criterion


@dataclass(frozen=True)
class GapTest:
    """One comparison at the deployed thresholds. ``level`` is None if its gap needed no test."""

    comparison: Comparison
    groups: Sequence[str]
    counts: Counts
    level: float | None

    def to_dict(self) -> dict[str, Any]:
        comparison, counts = self.comparison, vars(self.counts)
        columns = {key: value for key, value in counts.items() if hasattr(value, "tolist")}
        return {
            "metric": comparison.metric,
            "label": comparison.label_name,
            "cell": comparison.cell,
            "level": self.level,
            **{k: dict(zip(self.groups, v.tolist(), strict=True)) for k, v in columns.items()},
        }


def cell_size(rows: int, group_rows: int) -> str:
    """A cell's rows, for a message. A small one's size would give away its people's labels."""
    return "fewer than 5 rows" if is_small(rows) or is_small(group_rows) else counted(rows, "row")


def certificate(
    tests: Sequence[GapTest], criterion: Criterion, delta: float, bounds: str, rows: int
) -> tuple[str, dict[str, Any]]:
    """A sentence for the promise, and the summary's ``certificate``."""
    bound = 0.0
    for test in tests:
        if test.level is not None:
            upper = test.comparison.contrast.upper(
                test.counts, test.level, bounds == "melded", bound
            )
            # The test passed, so any excess is the tolerance of the search for the bound.
            bound = max(bound, min(upper, criterion.limit(test.comparison)))
    counts = min((test.counts for test in tests), key=lambda own: own.rows.min())
    fewest = cell_size(int(counts.rows.min()), int(counts.group_rows[counts.rows.argmin()]))
    text = (
        f"The tests reached the bound {bound:.3g} on {rows:,} certifying rows, with {fewest} in "
        "the smallest cell."
    )
    several = len(set(criterion.limits.values())) > 1
    return text, {
        "metrics": list(criterion.metrics),
        "closeness": dict(criterion.limits) if several else criterion.closeness,
        "delta": delta,
        "bound": bound,
        "bounds": bounds,
        "certifying_rows": rows,
        "cells": [test.to_dict() for test in tests],
    }
