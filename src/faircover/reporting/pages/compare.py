"""The page of ``compare``."""

from faircover.core.rates.contrast import ROUNDING
from faircover.core.wording import figure
from faircover.experiments.reports import CompareReport
from faircover.reporting.blocks import Table
from faircover.reporting.pages.parts import Facts, Page, Picture, Section
from faircover.reporting.pages.withholding import is_withheld
from faircover.reporting.plots.compare import size_by_rows, tradeoff
from faircover.reporting.views.audit import share
from faircover.reporting.views.compare import (
    advice,
    caveat,
    introduction,
    left_out,
    method_cells,
    promise_table,
    result_table,
)


def compare_page(report: CompareReport) -> Page:
    limits = sorted({result["closeness"] for result in report.results} - {None})
    drawn = not any(is_withheld(result["gap"]) for result in report.results)
    pictures = [Picture.of(tradeoff(report), tradeoff(report, narrow=True))] if drawn else []
    return Page(
        "Comparison of strategies",
        None,
        "What a smaller gap costs in set size",
        [
            *(_cheapest(report.at_most_rows(), limit) for limit in limits),
            caveat(report) + report.scope(),
        ],
        [
            *_planning(report),
            Section(
                "Set size against gap",
                [*pictures, result_table(report), promise_table(report), *left_out(report)],
            ),
            Section(
                "Coverage and set size between groups",
                [_group_gaps(report), _sets_by_group(report)],
            ),
        ],
        [
            introduction(report),
            "The model is taken not to have been trained or tuned on these rows. Each promise "
            "holds for new rows drawn like them.",
            Facts("Rows in each group", [(name, f"{n:,}") for name, n in report.groups.items()]),
        ],
    )


def _cheapest(report: CompareReport, limit: float) -> str:
    tried = [r for r in report.results if r["closeness"] in (None, limit) and r["gap"] is not None]
    if not tried:
        return f"At {limit:g} no gap could be measured, since every split left a cell empty."
    if any(is_withheld(result["gap"]) for result in tried):
        return f"Which strategies kept the gap within {limit:g} is withheld, with the gaps."
    met = [result for result in tried if result["gap"] <= limit + ROUNDING]
    if not met:
        return f"No strategy kept its mean held-out gap within {limit:g}."
    best = min(met, key=lambda result: round(result["mean_size"], 2))
    need = " It needs each new row's group." if best["groups_at_prediction"] else ""
    need += f" That is with {best['rows']:,} rows." * report.drawn
    return (
        f"Of the strategies whose mean held-out gap was within {limit:g}, {best['strategy']} had "
        f"the smallest sets: {best['mean_size']:.2f} labels, at a gap of {best['gap']:.3f}. What "
        f"it promises: {best['guarantee']}.{need}"
    )


def _planning(report: CompareReport) -> list[Section]:
    if not report.drawn or is_withheld(report.results[0]["mean_size"]):
        return []
    picture = Picture.of(size_by_rows(report), size_by_rows(report, narrow=True))
    return [Section("Would more rows help?", [picture, *advice(report)])]


def _group_gaps(report: CompareReport) -> Table:
    rows = [
        [
            *method_cells(report, result),
            figure(result["coverage_gap_per_split"]),
            figure(result["size_gap_per_split"], 2),
        ]
        for result in report.results
    ]
    header = [*method_cells(report), "coverage gap", "size gap"]
    return Table("Largest gaps in one split, on average", header, rows)


def _sets_by_group(report: CompareReport) -> Table:
    rows = [
        [
            *method_cells(report, result),
            name,
            figure(group["coverage"]),
            figure(group["mean_size"], 2),
            *(share(group[key]) for key in ("empty_share", "full_share")),
        ]
        for result in report.results
        for name, group in result["groups"].items()
    ]
    header = [*method_cells(report), "group", "coverage", "size", "empty", "full"]
    return Table("The sets of each group", header, rows, (0, header.index("group")))
