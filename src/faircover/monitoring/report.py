"""The result of a monitor."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from faircover.auditing import checks as audit_checks
from faircover.auditing.auditor import Auditor
from faircover.auditing.figures import set_figures
from faircover.auditing.verdict import PASS
from faircover.core.rates.pairing import Partition
from faircover.core.rates.tally import Tally
from faircover.core.warnings import WarningText
from faircover.core.wording import listed, number
from faircover.monitoring.alarms import WITHHELD
from faircover.monitoring.checks import Check, GapCheck, ShareCheck
from faircover.monitoring.groups import KnownGroups
from faircover.monitoring.periods import Period
from faircover.results import Report

_ROWS_FOR_SIZES, _ROWS_FOR_LABELS = 200, 2000
FIGURES = (
    "rows",
    "labelled_rows",
    "coverage",
    "mean_size",
    "empty_share",
    "referral_share",
    "full_share",
)


class MonitorReport(Report):
    """The ``status`` (quiet, alarm or inconclusive), the ``alarms``, and each period's figures."""

    view = "monitor"

    def __bool__(self) -> bool:
        raise TypeError('a report is neither true nor false: test report.status == "quiet"')

    def records(self) -> list[dict[str, Any]]:
        """One row a period."""
        return [
            {"period": p["name"], **{key: p[key] for key in FIGURES}, **p["gaps"]}
            for p in self.periods
        ]


def period_figures(
    period: Period, groups: KnownGroups, classes: Sequence[str], checks: Sequence[Check]
) -> dict[str, Any]:
    tally, grouping = groups.total([period.tally]), groups.grouping
    figures = set_figures(tally, [Partition.crossed(grouping.names)], classes, 0.025)
    findings = {c.name: c.finding(tally, grouping) for c in checks if isinstance(c, GapCheck)}

    def picked(own: Mapping[str, Any]) -> dict[str, Any]:
        return {key: own[key] for key in (*FIGURES, "decisions")}

    return {
        "name": period.name,
        **picked(figures),
        "gaps": {name: finding and finding.value for name, finding in findings.items()},
        "groups": {name: picked(own) for name, own in figures["groups"].items()},
    }


def labelled_shares(
    periods: Sequence[Period], groups: KnownGroups, classes: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """By group, the share of rows with a true label: of each decision, and of the referred."""
    tally = groups.total(period.tally for period in periods)
    decided, checked = tally.decided.numpy(), tally.decided_labelled.numpy()
    rows = np.column_stack([decided, tally.sizes().rows - decided.sum(axis=1)])
    known = np.column_stack([checked, tally.coverage().rows - checked.sum(axis=1)])
    shares = [list(map(number, own)) for own in known / np.where(rows > 0, rows, np.nan)]
    return {
        name: {"decided": dict(zip(classes, own[:-1], strict=True)), "referred": own[-1]}
        for name, own in zip(groups.grouping.names, shares, strict=True)
    }


def about_checks(
    checks: Sequence[Check], outcomes: Mapping[str, str], groups: KnownGroups
) -> Iterator[str]:
    """Why some checks could not be made."""
    if withheld := [name for name, outcome in outcomes.items() if outcome == WITHHELD]:
        yield WarningText(
            "selective_labels",
            "having a label clearly depends on the decision or the group, so "
            f"{', '.join(withheld)} cannot be judged. Find the true outcome of a random "
            "sample of all cases",
        )
    floors = [c.name for c in checks if isinstance(c, ShareCheck) and c.group]
    blind = floors if "coverage" in outcomes and outcomes.keys().isdisjoint(floors) else []
    if len(groups.values) < 2:
        blind += [check.name for check in checks if isinstance(check, GapCheck)]
    if blind:
        yield WarningText(
            "other_groups",
            f"the rows have only the groups {listed(groups.grouping.names)}, so {listed(blind)} "
            "cannot be judged. Give the groups of the calibration",
        )


def about_sets(
    periods: Sequence[Period], groups: KnownGroups, checks: Sequence[Check], auditor: Auditor
) -> Iterator[str]:
    """An audit's signs of useless sets, in the last periods that have enough rows to show them."""
    classes, grouping = auditor.classes, groups.grouping
    recent = _last(periods, _ROWS_FOR_SIZES, groups)
    figures = set_figures(recent, [Partition.crossed(grouping.names)], classes, 0.025)
    yield from audit_checks.about_sets(figures, classes)
    labelled = [period for period in periods if period.labelled == period.tally.sizes().rows.sum()]
    longer = _last(periods, _ROWS_FOR_LABELS, groups)
    for tally in (longer, _last(labelled or periods, _ROWS_FOR_LABELS, groups)):
        yield from audit_checks.about_labels(tally, auditor.comparisons, classes)
    whole = groups.total(period.tally for period in periods)
    for check in checks:
        if isinstance(check, GapCheck) and whole.sizes().rows.sum() >= _ROWS_FOR_SIZES:
            found = check.finding(whole, grouping)
            entry = {"verdict": PASS, "closeness": check.limit, check.to_dict()["figure"]: None}
            if found and found.value <= check.limit:
                yield from audit_checks.about_pass(whole, check.counted(whole, grouping), entry)


def _last(periods: Sequence[Period], rows: int, groups: KnownGroups) -> Tally:
    """The fewest last periods that have so many rows, or else all."""
    sizes = np.cumsum([period.tally.sizes().rows.sum() for period in reversed(periods)])
    return groups.total(p.tally for p in periods[-1 - int(np.searchsorted(sizes, rows)) :])
