"""One look at one check, and the words of an alarm."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from faircover.core.rates.tally import Tally
from faircover.core.wording import listed
from faircover.monitoring.checks import LONGEST_WINDOW, Check, Finding, window_lengths
from faircover.monitoring.groups import KnownGroups
from faircover.monitoring.periods import Period

WITHHELD, ALARM, QUIET = "withheld", "alarm", "quiet"


def look(
    check: Check, periods: Mapping[str, Period], changed: str, groups: KnownGroups, level: float
) -> tuple[str, dict[str, Any] | None]:
    """The outcome and any alarm, from the windows that end with the changed or the last period."""
    useful = [p for p in periods.values() if p.labelled or not check.needs_labels]
    ends = sorted({[p.name for p in useful].index(changed) + 1, len(useful)})
    for end in ends:
        if (outcome := _test(check, useful[:end], groups, level / len(ends))) == ALARM:
            return ALARM, describe(check, useful[:end], groups)
    return outcome, None


def _test(check: Check, periods: Sequence[Period], groups: KnownGroups, level: float) -> str:
    """Test the windows that end with the last of ``periods``. They share ``level``."""
    lengths, grouping = window_lengths(len(periods)), groups.grouping
    windows, pooled = [groups.total([periods[-1].tally])], periods[-1].pooled
    for done, length in pairwise(lengths):
        pooled = groups.total([pooled, *(p.pooled for p in periods[-length:-done])])
        windows += [pooled] if pooled.set_kinds.any() else []
    if check.needs_labels:
        selective = list(map(check.has_selective_labels, windows))
        # Too few rows may hide in a short window what a longer one shows, unless all have labels.
        windows = [
            tally
            for index, tally in enumerate(windows)
            if not any(selective[index:]) or tally.label_rows.sum() == tally.set_kinds[:, 0].sum()
        ]
        if not windows:
            return WITHHELD
    broken = any(check.broken(tally, grouping, level / len(lengths)) for tally in windows)
    return ALARM if broken else QUIET


def describe(check: Check, periods: Sequence[Period], groups: KnownGroups) -> dict[str, Any]:
    """An alarm. ``since`` is an estimate: the start that makes the evidence strongest."""
    findings, beyond, total, grouping = {}, [], list[Tally](), groups.grouping
    for period in periods[: -LONGEST_WINDOW - 1 : -1]:
        own = groups.total([period.tally])
        total = [groups.total([period.pooled, *total])]
        if finding := check.finding(own if period is periods[-1] else total[0], grouping):
            findings[period.name] = finding
            # Or a group that came late would date its gap from before it was there.
            alone = check.finding(own, grouping)
            beyond += [period.name] if alone and alone.strength > 0 else []
    since = max(beyond or findings, key=lambda name: findings[name].strength)
    finding, about = findings[since], check.to_dict()
    return {
        "check": check.name,
        "period": periods[-1].name,
        "since": since,
        "value": finding.value,
        "limit": check.limit,
        "groups": finding.groups,
        "label": finding.label,
        "text": f"Since about {since}, {_in_words(about, finding)}.",
    }


def _in_words(check: Mapping[str, Any], finding: Finding) -> str:
    value, limit, figure = finding.value, check["limit"], check["figure"]
    if figure in ("gap", "ratio"):
        label = "" if finding.label is None else f" for the label {finding.label}"
        side = f"{value:.3f}, above the limit of {limit:g}"
        side = (
            f"{1 - value:.3f}, below the limit of {1 - limit:.10g}" if figure == "ratio" else side
        )
        high, low = finding.groups
        whom = f"The rate{label} is lower for {low} than for {high}"
        return f"the {check['name']} {figure} is {side}. {whom}"
    text = f"{value:.1%} of cases are referred, above the cap of {limit:.1%}"
    if figure == "coverage":
        text = f"{check['name']} is {value:.1%}, below the floor of {limit:.1%}"
    clearly = finding.groups and not check["group"]
    return f"{text}. That is clearly so for {listed(finding.groups)}" if clearly else text
