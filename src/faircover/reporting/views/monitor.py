"""The report of ``monitor``."""

from collections.abc import Mapping
from typing import Any

from faircover.auditing.report import rests_on
from faircover.core.warnings import warnings_in
from faircover.core.wording import counted, figure, percent
from faircover.monitoring.report import MonitorReport
from faircover.reporting.blocks import Block, Table, warning_lines
from faircover.reporting.views.audit import share

_LATEST = 24
_OUTCOMES = {
    "quiet": "no alarm",
    "alarm": "alarm",
    "withheld": "withheld",
    None: "waits for labels",
}


def blocks(report: MonitorReport) -> list[Block]:
    return [
        period_table(report, _LATEST),
        check_table(report),
        *labelled_tables(report),
        *(f"Alarm in {alarm['period']}: {alarm['text']}" for alarm in report.alarms),
        *labels_so_far(report),
        f"{headline(report)}. {assurance(report)}",
        *warning_lines(warnings_in(report.to_dict())),
    ]


def headline(report: MonitorReport) -> str:
    periods = counted(len(report.periods), "period")
    if report.alarms:
        return f"{counted(len(report.alarms), 'alarm')} in {periods}"
    caveat = "" if report.status == "quiet" else ", but not every check could be made"
    if report.hollow:
        caveat = f", but that rests on {rests_on(report.hollow)}"
    return f"No alarm in {periods}{caveat}"


def labels_so_far(report: MonitorReport) -> list[str]:
    """How far back the checks that need labels lag, if they do."""
    labelled = [period["name"] for period in report.periods if period["labelled_rows"]]
    if not report.periods or report.periods[-1]["labelled_rows"]:
        return []
    if not labelled:
        return ["No true outcome is known yet, so coverage has not been checked."]
    return [f"Coverage was last checked for {labelled[-1]}: no later true outcome is known yet."]


def assurance(report: MonitorReport) -> str:
    return (
        f"While all is well, the chance of ever raising an alarm is at most "
        f"{percent(1 - report.confidence)}. No alarm is no proof that the limits are met: for "
        "that, run an audit."
    )


def period_table(report: MonitorReport, latest: int | None = None) -> Table:
    checks = [check for check in report.checks if check["figure"] in ("gap", "ratio")]
    shown = report.periods[-(latest or 0) :]
    rows = [
        [
            period["name"],
            f"{period['rows']:,}",
            f"{period['labelled_rows']:,}",
            *(share(period[key]) for key in ("coverage", "referral_share", "empty_share")),
            *(figure(shown_value(check, period["gaps"][check["name"]])) for check in checks),
        ]
        for period in shown
    ]
    header = ["period", "rows", "labelled", "coverage", "referred", "empty"]
    title = "Each period" if len(shown) == len(report.periods) else f"The last {latest} periods"
    return Table(title, header + [f"{check['name']} {check['figure']}" for check in checks], rows)


def shown_value(check: Mapping[str, Any], value: float | None) -> float | None:
    """A ratio is shown as itself, and not as its gap."""
    return 1 - value if value is not None and check["figure"] == "ratio" else value


def check_table(report: MonitorReport) -> Table:
    rows = []
    for check in report.checks:
        side = "at least" if check["figure"] in ("coverage", "ratio") else "at most"
        limit = f"{side} {shown_value(check, check['limit']):.3g}"
        rows.append([check["name"].replace("_share", "s"), limit, _OUTCOMES[check["outcome"]]])
    return Table("Checks", ["figure", "limit", "latest look"], rows, (0, 1, 2))


def labelled_tables(report: MonitorReport, words: Mapping[str, str] | None = None) -> list[Block]:
    """Who has a true label, if only some rows do."""
    counts = [sum(period[key] for period in report.periods) for key in ("labelled_rows", "rows")]
    if not 0 < counts[0] < counts[1]:
        return []
    labels = report.classes[::-1] if len(report.classes) <= 6 else []
    rows = [
        [name, *(share(group["decided"][label]) for label in labels), share(group["referred"])]
        for name, group in report.labelled.items()
    ]
    header = ["group", *(words[k] if words else f"decided {k}" for k in labels), "referred"]
    return [Table("The share of cases whose true outcome is known", header, rows)]
