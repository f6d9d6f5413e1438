"""Coverage against calibration size, after Figure 3 of Wu, Zhou, Kang and Zhou (2025)."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.stats import beta, betabinom

from faircover.core.errors import require
from faircover.core.rates.bounds import Array
from faircover.core.threshold import conformal_rank
from faircover.experiments.studies.report import StudyReport
from faircover.experiments.studies.slices import result_name
from faircover.reporting.plots import canvas
from faircover.reporting.plots.choice import choose

KEYS = ("dataset", "score", "alpha")
_BOX_LINES = ("box", "whisker", "cap", "median")
_BOX_PARTS = ("whislo", "q1", "med", "q3", "whishi")


def calibration_size(report: StudyReport, **which: Any) -> Figure:
    """Box plots of one pooled threshold's coverage by calibration size, beside the theory.

    ``which`` picks by ``dataset``, ``model``, ``score`` or ``alpha``; the first match is drawn.
    """
    parts = choose(report.diagnostics, KEYS, which)
    first, target = parts[0], 1 - parts[0]["alpha"]
    sizes = [box["rows"] for box in first["by_size"]]
    require(sizes, f"{first['dataset']} has too few held-out rows to vary the calibration size")
    true, measured = coverage_laws(sizes, first["alpha"], first["test_rows"])
    figure, all_axes = canvas.panels([p["model"] for p in parts], 1.3 if len(parts) > 2 else 2.6)
    places = np.arange(len(sizes))
    band: dict[str, Any] = {"facecolor": canvas.SHADE, "edgecolor": "none"}
    outer: dict[str, Any] = {"color": canvas.INK, "linestyle": ":", "linewidth": 1.2}
    line: dict[str, Any] = {"color": canvas.INK, "linestyle": "--", "linewidth": 0.8}
    box: dict[str, Any] = {f"{part}props": {"color": canvas.BLUE} for part in _BOX_LINES}
    for axes, part in zip(all_axes, parts, strict=True):
        axes.fill_between(places, *true, **band)
        axes.plot(places, measured.T, **outer)
        axes.axhline(target, **line)
        boxes = [dict(zip(_BOX_PARTS, b["quantiles"], strict=True)) for b in part["by_size"]]
        axes.bxp(boxes, places, widths=0.35, showfliers=False, manage_ticks=False, **box)
        axes.set_xticks(places, [f"{size:,}" for size in sizes])
        axes.yaxis.set_major_formatter(canvas.per_cent)
    canvas.label_bottom(all_axes, "calibration rows")
    legend = {
        "measured coverage: quartiles, 5% and 95%": Patch(fill=False, edgecolor=canvas.BLUE),
        "1 − α": Line2D([], [], **line),
        "true coverage, 5% to 95%: the Beta law": Patch(**band),
        f"on {first['test_rows']:,} test rows: the beta-binomial law": Line2D([], [], **outer),
    }
    title = (
        f"Coverage against calibration size: {result_name(first, KEYS)}\n"
        "One pooled threshold. Both laws assume that no scores tie; ties raise coverage."
    )
    return canvas.finish(figure, title, legend)


def coverage_laws(sizes: list[int], alpha: float, test_rows: int) -> tuple[Array, Array]:
    """The 5% and 95% points ``(2, sizes)`` of the true coverage, and of that on a test set."""
    ranks = np.array([conformal_rank(size, alpha) for size in sizes])
    shapes, levels = (ranks, np.array(sizes) + 1 - ranks), np.array([[0.05], [0.95]])
    counts = np.arange(test_rows + 1)[:, None]
    # SciPy's own ppf sums the mass function anew at every step of its search.
    cumulative = np.cumsum(betabinom.pmf(counts, test_rows, *shapes), axis=0)
    covered = (cumulative < levels[:, None]).sum(axis=1)
    return np.asarray(beta.ppf(levels, *shapes)), covered / test_rows
