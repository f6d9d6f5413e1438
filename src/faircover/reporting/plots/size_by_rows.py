"""What more calibration rows would buy."""

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from faircover.experiments.reports import CompareReport
from faircover.experiments.studies.slices import grouped
from faircover.reporting.plots import canvas

_UNFAIR = "mean gap above the closeness"


def size_by_rows(report: CompareReport, *, narrow: bool = False) -> Figure:
    """Mean set size against calibration rows, with a panel for each closeness.

    ``narrow`` lays it out for a telephone's screen.
    """
    limits = sorted({result["closeness"] for result in report.results} - {None}) or [None]
    titles = ["" if limit is None else f"closeness {limit:g}" for limit in limits]
    figure, panels = canvas.panels(
        titles, 2.6, width=canvas.NARROW if narrow else canvas.WIDTH, columns=1 if narrow else 2
    )
    sizes = sorted({result["rows"] for result in report.results})
    legend: dict[str, Artist] = {}
    crosses: dict[str, Artist] = {}
    for axes, limit in zip(panels, limits, strict=True):
        for index, results in enumerate(grouped(report.results, "strategy")):
            own = [result for result in results if result["closeness"] in (None, limit)]
            style, label = canvas.series_style(index), results[0]["strategy"]
            if results[0]["groups_at_prediction"]:
                style["markerfacecolor"], label = "none", f"{label} (needs group)"
            points = [r["rows"] for r in own], [r["mean_size"] for r in own]
            legend[label] = axes.plot(*points, markersize=7, **style)[0]
            unfair = [r for r in own if limit is not None and (r["gap"] or 0) > limit]
            if unfair:
                points = [r["rows"] for r in unfair], [r["mean_size"] for r in unfair]
                crosses[_UNFAIR] = axes.plot(*points, "kx", markersize=13, markeredgewidth=0.8)[0]
        axes.set_xscale("log")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.margins(x=0.12)
        axes.set_ylim(
            0.95 * min(r["mean_size"] for r in report.results),
            1.03 * max(r["mean_size"] for r in report.results),
        )
        axes.grid(color="0.92")
    panels[0].set_ylabel(f"mean set size, of {len(report.classes)} labels", fontsize=9)
    canvas.label_bottom(panels, "labelled calibration rows")
    title = (
        f"Set size against rows, for {' and '.join(report.metrics)}\n"
        "A line that stays high and flat is limited by the model, and not by the rows."
    )
    return canvas.finish(figure, title, legend | crosses, columns=2 if narrow else 3)
