"""Estimates with their intervals, one to a row."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from faircover.reporting.plots.canvas import BLUE, SMALL

ESTIMATE: dict[str, Any] = {"color": BLUE, "marker": "o", "markersize": 4.5, "linewidth": 1.4}


def draw_estimates(axes: Axes, estimates: Sequence[tuple[float | None, Sequence[float]]]) -> None:
    """Row ``i`` gets a dot and a line, or a note where the estimate is undefined."""
    known = []
    for row, (value, interval) in enumerate(estimates):
        if value is None or math.isnan(value):
            place, note = axes.get_yaxis_transform(), "no rows" if value is None else "withheld"
            axes.text(0.02, row, note, transform=place, va="center", fontsize=SMALL)
        else:
            known.append((row, value, *interval))
    if known:
        rows, values, lows, highs = zip(*known, strict=True)
        axes.hlines(rows, lows, highs, BLUE, linewidth=ESTIMATE["linewidth"])
        axes.plot(values, rows, linestyle="", **ESTIMATE)
