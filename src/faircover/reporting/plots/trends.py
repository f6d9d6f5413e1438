"""Each figure that a monitor watches, period by period."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from faircover.monitoring.report import MonitorReport
from faircover.reporting.plots import canvas

_MOST_GROUPS, _MOST_TICKS = 6, 5


def trends(
    report: MonitorReport, words: Mapping[str, str] | None = None, *, narrow: bool = False
) -> Figure:
    """Coverage, referrals and each gap, with their limits. Shading marks an alarm's periods.

    ``words`` name the decisions, and ``narrow`` lays it out for a telephone's screen.
    """
    periods, names = report.periods, [period["name"] for period in report.periods]
    shares: dict[str, tuple[str, Callable[[Any], Any]]] = {
        "coverage": ("Coverage", lambda figures: figures["coverage"]),
        "referral_share": ("Referred", lambda figures: figures["referral_share"]),
    }
    if len(report.classes) == 2:
        second = report.classes[1]
        word = words[second] if words else f"decided {second}"
        shares["decisions"] = (
            word[:1].upper() + word[1:],
            lambda figures: figures["decisions"][second],
        )
    gaps = {c["name"]: c for c in report.checks if c["figure"] in ("gap", "ratio")}
    titles = [title for title, _ in shares.values()] + [
        f"{n} {c['figure']}" for n, c in gaps.items()
    ]
    figure, panels = canvas.panels(titles, 1.7, share_y=False, narrow=narrow)
    sizes = {name: sum(p["groups"][name]["rows"] for p in periods) for name in periods[0]["groups"]}
    groups = sorted(sorted(sizes, key=lambda name: -sizes[name])[:_MOST_GROUPS])
    whole: dict[str, Any] = {"color": canvas.INK, "linewidth": 1.8, "marker": ".", "markersize": 4}
    legend: dict[str, Artist] = {
        "all cases": Line2D([], [], **whole),
        "limit": Line2D([], [], **canvas.DASHED),
    }
    for axes, key in zip(panels, [*shares, *gaps], strict=True):
        checks = [c for c in report.checks if key in (c["figure"], c["name"])]
        flip = key in gaps and gaps[key]["figure"] == "ratio"
        if key in shares:
            value = shares[key][1]
            for index, name in enumerate(groups):
                style: dict[str, Any] = canvas.series_style(index) | {
                    "markersize": 3.5,
                    "linewidth": 0.9,
                }
                legend[name] = axes.plot(
                    np.array([value(p["groups"][name]) for p in periods], float), **style
                )[0]
            axes.yaxis.set_major_formatter(canvas.per_cent)
        values = np.array([value(p) if key in shares else p["gaps"][key] for p in periods], float)
        axes.plot(1 - values if flip else values, **whole)
        if np.isnan(values).all():
            axes.text(
                0.5, 0.75, "nothing to count yet", transform=axes.transAxes, ha="center", fontsize=9
            )
        for check in checks:
            if check["group"] is None:
                axes.axhline(1 - check["limit"] if flip else check["limit"], **canvas.DASHED)
        for alarm in report.alarms:
            if alarm["check"] in [check["name"] for check in checks]:
                ends = names.index(alarm["since"]) - 0.5, names.index(alarm["period"]) + 0.5
                axes.axvspan(*ends, facecolor=canvas.SHADE, edgecolor="none")
                legend["from a fault's start to its alarm"] = Patch(facecolor=canvas.SHADE)
        ticks = range(0, len(names), -(-len(names) // _MOST_TICKS))
        axes.set_xticks(ticks, [names[tick][:12] for tick in ticks])
        axes.grid(color="0.92", axis="y")
    more = f" The {len(groups)} largest groups are drawn." * (len(groups) < len(sizes))
    title = f"Period by period\nA single period may cross a limit by chance, with no alarm.{more}"
    return canvas.finish(figure, title, legend, columns=2 if narrow else 3)
