"""What each strategy pays in set size for its gap."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from faircover.experiments.compare_report import CompareReport
from faircover.plots import canvas
from faircover.studies.slices import grouped


def tradeoff(report: CompareReport, *, narrow: bool = False) -> Figure:
    """Mean set size against held-out gap, with a line for each strategy across closeness values.

    ``narrow`` lays it out for a telephone's screen.
    """
    figure, (axes,) = canvas.panels([""], 3.1, width=canvas.NARROW if narrow else canvas.WIDTH)
    legend: dict[str, Artist] = {}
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
        for result in results:
            if result["closeness"] is not None and result["gap"] is not None:
                axes.annotate(
                    f"{result['closeness']:g}",
                    (result["gap"], result["mean_size"]),
                    (5, 4),
                    textcoords="offset points",
                    fontsize=7,
                )
    axes.set_xlim(left=0)
    axes.margins(y=0.08)
    axes.grid(color="0.92")
    axes.set_xlabel(f"held-out gap in {' or '.join(report.metrics)}", fontsize=9)
    axes.set_ylabel("mean set size", fontsize=9)
    title = (
        f"Set size against gap, at a coverage target of {100 - 100 * report.alpha:.10g}%\n"
        "Lower left is better. Beside a point is the closeness that was asked for."
    )
    return canvas.finish(figure, title, legend, columns=2 if narrow else 3)
