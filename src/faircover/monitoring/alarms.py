"""What a monitor tests, how its level is shared among unlimited looks, and what an alarm says."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import betaincinv

from faircover.auditing.auditor import Auditor
from faircover.auditing.cautions import has_selective_labels
from faircover.auditing.limits import Check, Counted
from faircover.core.data.groups import Grouping
from faircover.core.errors import require
from faircover.core.rates.bounds import Array
from faircover.core.rates.limit import Limit
from faircover.core.wording import listed
from faircover.monitoring.periods import KnownGroups, Period
from faircover.predictor.calibration import Calibration
from faircover.tally import Tally

WITHHELD, ALARM, QUIET = "withheld", "alarm", "quiet"
LONGEST_WINDOW = 128
# Of the level: for a calibration whose true coverage lies below the default floor.
_UNLUCKY_SHARE = 0.2
# Half of a check's level is spent on this many looks, and the other half on all later ones.
_HALF_LIFE = 24
# Where a strategy does not say how many rows set coverage: a share of all, and at most so many.
_ASSUMED_SHARE, _ASSUMED_MOST = 0.2, 5000


def list_checks(fitted: Calibration, auditor: Auditor) -> tuple[list[Check], float]:
    """The checks, with the gaps last, and the level that each gets for all of its looks."""
    checks, level = list[Check](), 1 - auditor.terms.confidence
    if not auditor.terms.min_coverage:
        for group, floor in _default_floors(fitted, _UNLUCKY_SHARE * level).items():
            check = auditor.check(Limit("coverage", at_least=floor))
            checks += [replace(check, name=f"coverage of {group}", group=group) if group else check]
        level *= 1 - _UNLUCKY_SHARE
    checks += sorted(auditor.checks, key=lambda check: check.limit.compares_groups)
    require(len({c.name for c in checks}) == len(checks), "a limit has the name of a default floor")
    return checks, level / len(checks)


def _default_floors(fitted: Calibration, level: float) -> dict[str | None, float]:
    """A calibration's true coverage follows a Beta law. It is below these with chance ``level``."""
    summary, alpha = fitted.summary, fitted.settings.alpha
    rows = summary.get("coverage_rows")
    if rows is None:
        rows = min(int(_ASSUMED_SHARE * summary["rows"]), _ASSUMED_MOST)
    counts: dict[str | None, float] = {None: rows}
    # A pooled threshold promises a group nothing.
    if (summary.get("claim") or {}).get("coverage") in ("group", "group_and_class"):
        counts |= {name: n * rows / summary["rows"] for name, n in summary["groups"].items()}
    shapes = {key: ((1 - alpha) * (n + 1), alpha * (n + 1)) for key, n in counts.items()}
    return {key: float(betaincinv(a, b, level / len(shapes))) for key, (a, b) in shapes.items()}


def look_share(look: int) -> float:
    """The share of a check's level for its ``look``-th look, from 1. All of them add up to 1."""
    return _HALF_LIFE / ((look + _HALF_LIFE - 1) * (look + _HALF_LIFE))


def window_lengths(periods: int) -> list[int]:
    """1, 2, 4 and so on, then all: good periods before a late fault do not hide it."""
    periods = min(periods, LONGEST_WINDOW)
    return [2**n for n in range(periods.bit_length()) if 2**n < periods] + [periods]


def sees_change(check: Check, before: Period | None, now: Period, groups: KnownGroups) -> bool:
    """Whether a period's new counts call for a look. Each look spends some of the level."""

    if check.needs_labels and not now.labelled:
        return False
    new, names = groups.total([now.tally]), groups.grouping.names

    def read(tally: Tally) -> Array:
        counts = check.counts(tally, names)
        return np.array([(c.hits, c.rows, c.group_hits, c.group_rows) for c in counts])

    counts = read(new)
    if before is None or not counts.any():
        return bool(counts.any())
    old = groups.total([before.tally])
    # More rows without a label may show that the labels are selective.
    grown = bool((old.set_kinds != new.set_kinds).any())
    return grown or not np.allclose(read(old), counts, rtol=0, atol=1e-6)


def look(
    check: Check, periods: Mapping[str, Period], changed: str, groups: KnownGroups, level: float
) -> tuple[str, dict[str, Any] | None]:
    """The outcome and any alarm, from the windows that end with the changed or the last period."""
    useful = [p for p in periods.values() if p.labelled or not check.needs_labels]
    ends = sorted({[p.name for p in useful].index(changed) + 1, len(useful)})
    for end in ends:
        if (outcome := _test(check, useful[:end], groups, level / len(ends))) == ALARM:
            return ALARM, _alarm(check, useful[:end], groups)
    return outcome, None


def _test(check: Check, periods: Sequence[Period], groups: KnownGroups, level: float) -> str:
    """Test the windows that end with the last of ``periods``. They share ``level``."""
    lengths, grouping = window_lengths(len(periods)), groups.grouping
    windows, pooled = [groups.total([periods[-1].tally])], periods[-1].pooled
    for done, length in pairwise(lengths):
        pooled = groups.total([pooled, *(p.pooled for p in periods[-length:-done])])
        windows += [pooled] if pooled.set_kinds.any() else []
    selective = [has_selective_labels(tally, check) for tally in windows]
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


@dataclass(frozen=True)
class Finding:
    """A figure over some rows, whom it is worst for, and roughly how strong the evidence is."""

    value: float
    strength: float
    groups: list[str]
    label: str | None


def finding(check: Check, tally: Tally, grouping: Grouping) -> Finding | None:
    """None where the figure is undefined."""
    limit, counted = check.limit, check.counted(tally, grouping)
    find = _gaps if limit.compares_groups else partial(_rates, grouping.names)
    found = [(*each, item) for item in counted for each in find(limit, item)]
    if not found:
        return None
    value = max((each[0] for each in found), key=limit.excess)
    _, _, groups, item = max(found, key=lambda each: each[1])
    strength = limit.excess(value) * float(item.counts.group_rows.sum()) ** 0.5
    return Finding(value, strength, groups, item.comparison.label_name)


def _gaps(limit: Limit, item: Counted) -> Iterator[tuple[float, float, list[str]]]:
    """Each family's gap, the excess that its rows make fairly sure, and the pair behind that."""
    for family, counts in enumerate(item.families):
        rates = item.contrast.rates(counts)
        if (present := ~np.isnan(rates)).sum() < 2:
            continue
        low, high = item.contrast.rate_bounds(counts, 0.01)
        sure = np.where(present, low, -np.inf), np.where(present, high, np.inf)
        if not np.isnan(gap := float(item.contrast.spread(np.nanmin(rates), np.nanmax(rates)))):
            excess = limit.excess(limit.worst(item.contrast, high, low))
            yield gap, excess, item.pair(family, *sure)["groups"]


def _rates(
    crossed: Sequence[str], limit: Limit, item: Counted
) -> Iterator[tuple[float, float, list[str]]]:
    """The worst rate, its excess, and the groups that are clearly beyond the limit."""
    contrast, pooled = item.contrast, item.pooled
    rates = contrast.rates(pooled)
    if limit.is_floor and contrast.rates_are_means:  # to the last digit as in saved alarms
        rates = 1 - contrast.rates(replace(pooled, hits=pooled.rows - pooled.hits))
    if len(rates := rates[~np.isnan(rates)]):
        names, counts = (
            (item.partition.names, pooled) if limit.each_group else (crossed, item.counts)
        )
        low, high = contrast.rate_bounds(counts, 0.05 / len(names))
        excess, value = (
            limit.excess(high if limit.is_floor else low),
            limit.worst(contrast, rates, rates),
        )
        yield value, limit.excess(value), [names[g] for g in np.argsort(-excess) if excess[g] > 0]


def _alarm(check: Check, periods: Sequence[Period], groups: KnownGroups) -> dict[str, Any]:
    """``since`` is an estimate: the start that makes the evidence strongest."""
    findings, beyond, total, grouping = {}, [], list[Tally](), groups.grouping
    for period in periods[: -LONGEST_WINDOW - 1 : -1]:
        alone = finding(check, groups.total([period.tally]), grouping)
        total = [groups.total([period.pooled, *total])]
        if found := alone if period is periods[-1] else finding(check, total[0], grouping):
            findings[period.name] = found
            # Or a group that came late would date its gap from before it was there.
            beyond += [period.name] if alone and alone.strength > 0 else []
    since = max(beyond or findings, key=lambda name: findings[name].strength)
    return {
        "check": check.name,
        "period": periods[-1].name,
        "since": since,
        "value": findings[since].value,
        "limit": check.limit.bound,
        "groups": findings[since].groups,
        "label": findings[since].label,
        "text": f"Since about {since}, {_in_words(check, findings[since])}.",
    }


def _in_words(check: Check, found: Finding) -> str:
    value, bound = found.value, check.limit.bound
    if check.limit.compares_groups:
        label = "" if found.label is None else f" for the label {found.label}"
        figure = f"gap is {value:.3f}, above the limit of {bound:g}"
        if check.is_ratio:
            figure = f"ratio is {1 - value:.3f}, below the limit of {1 - bound:.10g}"
        high, low = found.groups
        return f"the {check.name} {figure}. The rate{label} is lower for {low} than for {high}"
    form = ".3g" if check.comparisons[0].contrast.takes_quantities else ".1%"
    figure = f"{check.name} is {value:{form}}"
    if check.limit.rate == "referral" and not check.by_group:
        figure = f"{value:.1%} of cases are referred"
    side = "below the floor" if check.limit.is_floor else "above the cap"
    text = f"{figure}, {side} of {bound:{form}}"
    clearly = found.groups and not check.group
    return f"{text}. That is clearly so for {listed(found.groups)}" if clearly else text
