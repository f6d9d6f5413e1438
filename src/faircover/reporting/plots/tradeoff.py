"""What each strategy pays in set size for its gap."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faircover.core.rates.bounds import Array
from faircover.experiments.reports import CompareReport
from faircover.experiments.studies.slices import grouped
from faircover.reporting.plots import canvas

_LEAST_SPAN = 0.1  # of the set size, or noise would fill the axis


def tradeoff(report: CompareReport, *, narrow: bool = False) -> Figure:
    """Mean set size against held-out gap, with a line for each strategy across closeness values.

    ``narrow`` lays it out for a telephone's screen.
    """
    figure, (axes,) = canvas.panels([""], 3.1, width=canvas.NARROW if narrow else canvas.WIDTH)
    legend: dict[str, Artist] = {}
    report = report.at_most_rows()
    for index, results in enumerate(grouped(report.results, "strategy")):
        first, style = results[0], canvas.series_style(index)
        label = first["strategy"] + (" (needs group)" if first["groups_at_prediction"] else "")
        if first["groups_at_prediction"]:
            style["markerfacecolor"] = "none"
        if len(results) == 1:
            style["linestyle"] = ""
        points = np.array([(result["gap"], result["mean_size"]) for result in results], float)
        if np.isnan(points).all(axis=0).any():
            label += " (gap undefined)"
        legend[label] = axes.plot(*points.T, markersize=7, **style)[0]
    axes.margins(0.08)
    axes.set_xlim(0, 1.06 * axes.get_xlim()[1])
    low, high = axes.get_ylim()
    room = max(0.0, _LEAST_SPAN * high - (high - low)) / 2
    axes.set_ylim(low - room, high + room)
    _mark_closeness(axes, report)
    axes.grid(color="0.92")
    part = f", for {len(report.positive_labels)} of {len(report.classes)} labels" * bool(
        report.scope()
    )
    axes.set_xlabel(f"held-out gap in {' or '.join(report.metrics)}{part}", fontsize=9)
    axes.set_ylabel("mean set size", fontsize=9)
    rows = f", on {report.results[0]['rows']:,} rows" if report.to_dict().get("drawn") else ""
    title = (
        f"Set size against gap, at a coverage target of {100 - 100 * report.alpha:.10g}%{rows}\n"
        "Lower left is better. Beside a point is the closeness that was asked for."
    )
    return canvas.finish(figure, title, legend, columns=2 if narrow else 3)


def _mark_closeness(axes: Axes, report: CompareReport) -> None:
    """Label each point, unless the label would cover another."""
    placed: list[Array] = []
    for result in report.results:
        if result["closeness"] is None or result["gap"] is None:
            continue
        point = (result["gap"], result["mean_size"])
        place = axes.transLimits.transform(point)
        if not any((abs(place - other) < (0.045, 0.04)).all() for other in placed):
            placed.append(place)
            text = f"{result['closeness']:g}"
            axes.annotate(text, point, (5, 4), textcoords="offset points", fontsize=7)
