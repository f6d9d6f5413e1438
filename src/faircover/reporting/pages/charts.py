"""An audit's rates and coverage as charts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from faircover.auditing.report import AuditReport
from faircover.core.rates.contrast import ROUNDING
from faircover.core.wording import figure
from faircover.reporting.allowance import allowed_range, comparison_name
from faircover.reporting.pages.parts import Chart, Estimate, Part
from faircover.reporting.pages.withholding import is_withheld

MOST_CHARTS = 40


def rate_charts(report: AuditReport, metric: str) -> list[Part]:
    """A chart for each label and cell, the widest gap first, all on one axis."""
    comparisons = sorted(report.metrics[metric]["comparisons"], key=_width, reverse=True)
    shown, closeness = comparisons[:MOST_CHARTS], report.metrics[metric]["closeness"]
    estimates = [
        [Estimate(name, c["rows"], c["rate"], c["interval"]) for name, c in entry["groups"].items()]
        for entry in shown
    ]
    ends = _axis([estimate for own in estimates for estimate in own], 0.0, 1.0)
    parts: list[Part] = [
        Chart(
            _title(entry, closeness, "ratio" in report.metrics[metric]),
            ["group", "rows", "rate", report.interval_name],
            own,
            ends,
            None if is_withheld(entry["gap"]) else allowed_range(metric, entry, closeness),
        )
        for entry, own in zip(shown, estimates, strict=True)
    ]
    if len(comparisons) > len(shown):
        parts.append(f"The other {len(comparisons) - len(shown):,} have gaps no wider than these.")
    return parts


def coverage_chart(report: AuditReport, target: float | None) -> Chart:
    estimates = [
        Estimate(name, group["labelled_rows"], group["coverage"], group["coverage_interval"])
        for name, group in report.groups.items()
    ]
    title = "Coverage" + ("" if target is None else f"; the dashed line is the target, {target:g}")
    header = ["group", "rows", "coverage", report.interval_name]
    ends = _axis(estimates, min(0.95, target or 1.0) - 0.01, 1.0)
    return Chart(title, header, estimates, ends, target=target)


def _width(comparison: Mapping[str, Any]) -> float:
    """An undefined gap comes first, since it is what keeps a metric from passing."""
    gap = comparison["gap"]
    return math.inf if gap is None or is_withheld(gap) else float(gap)


def _title(comparison: Mapping[str, Any], closeness: float | None, ratio: bool) -> str:
    gap, name = comparison["gap"], comparison_name(comparison)
    title = (
        f"{name}: ratio {figure(1 - gap)}"
        if ratio and gap is not None
        else f"{name}: gap {figure(gap)}"
    )
    if closeness is None or gap is None or is_withheld(gap):
        return title
    beyond = gap > closeness + ROUNDING
    if ratio:
        return f"{title}, {'below' if beyond else 'at least'} {1 - closeness:.10g} on these rows"
    return f"{title}, {'above' if beyond else 'within'} {closeness:g} on these rows"


def _axis(estimates: Sequence[Estimate], *points: float) -> tuple[float, float]:
    """The tenths that enclose the intervals and ``points``."""
    ends = [*points, *(end for e in estimates if e.is_drawn for end in e.interval)]
    return math.floor(10 * min(ends)) / 10, math.ceil(10 * max(ends)) / 10
