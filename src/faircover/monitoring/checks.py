"""What a monitor tests, and how its chance of a false alarm is shared among unlimited looks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from faircover.auditing.auditor import Auditor
from faircover.auditing.checks import labels_follow_decisions, labels_follow_groups
from faircover.auditing.verdict import Counted
from faircover.core.data.columns import fold
from faircover.core.data.groups import Grouping
from faircover.core.rates.bounds import clopper_pearson
from faircover.core.rates.comparison import Comparison
from faircover.core.rates.pairing import Pairing
from faircover.core.rates.tally import Tally
from faircover.monitoring.groups import KnownGroups
from faircover.predictor.calibration import Calibration

LONGEST_WINDOW = 128
# Of the level: for a calibration whose true coverage lies below the default floor.
_UNLUCKY_SHARE = 0.2
# Half of a check's level is spent on this many looks, and the other half on all later ones.
_HALF_LIFE = 24
# Where a strategy does not say how many rows set coverage: a share of all, and at most so many.
_ASSUMED_SHARE, _ASSUMED_MOST = 0.2, 5000


def look_share(look: int) -> float:
    """The share of a check's level for its ``look``-th look, from 1. All of them add up to 1."""
    return _HALF_LIFE / ((look + _HALF_LIFE - 1) * (look + _HALF_LIFE))


def window_lengths(periods: int) -> list[int]:
    """1, 2, 4 and so on, then all: a late fault is not drowned by the good periods before it."""
    periods = min(periods, LONGEST_WINDOW)
    return [2**n for n in range(periods.bit_length()) if 2**n < periods] + [periods]


@dataclass(frozen=True)
class Finding:
    """A figure over some rows, whom it is worst for, and roughly how strong the evidence is."""

    value: float
    strength: float
    groups: list[str]
    label: str | None = None


class Check(ABC):
    """One figure with its limit."""

    name: str
    limit: float
    needs_labels: bool
    pools_groups: bool

    def has_selective_labels(self, tally: Tally) -> bool:
        """Whether the labelled rows clearly cannot stand for all that it counts."""
        return labels_follow_decisions(tally) or (self.pools_groups and labels_follow_groups(tally))

    def sees_change(self, before: Tally | None, now: Tally, groups: KnownGroups) -> bool:
        """Whether a period's new counts call for a look. Each look spends some of the level."""
        now, grouping = groups.total([now]), groups.grouping
        counts = self.counts(now, grouping)
        if before is None or not counts.any():
            return bool(counts.any())
        before = groups.total([before])
        # More rows without a label may show that the labels are selective.
        grown = bool((before.set_kinds != now.set_kinds).any())
        return grown or not np.allclose(self.counts(before, grouping), counts, rtol=0, atol=1e-6)

    @abstractmethod
    def counts(self, tally: Tally, grouping: Grouping) -> np.ndarray:
        """All that it reads of a tally."""

    @abstractmethod
    def broken(self, tally: Tally, grouping: Grouping, level: float) -> bool:
        """True at most ``level`` of the time, while the true figure is within the limit."""

    @abstractmethod
    def finding(self, tally: Tally, grouping: Grouping) -> Finding | None:
        """None where the figure is undefined."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What it is, for the report."""


@dataclass
class ShareCheck(Check):
    """A floor on coverage, or a cap on referrals: over all rows, or in one ``group``."""

    figure: str
    limit: float
    group: str | None = None

    def __post_init__(self) -> None:
        self.needs_labels, self.pools_groups = self.figure == "coverage", self.group is None
        self.name = self.figure + (f" of {self.group}" if self.group else "")

    def _faults(self, tally: Tally, grouping: Grouping) -> tuple[np.ndarray, np.ndarray]:
        """Each group's misses or referrals, and its rows."""
        counts = tally.coverage() if self.needs_labels else tally.sizes()
        good = counts.hits if self.needs_labels else tally.decided.sum(dim=1).numpy()
        own = np.array([self.group is None or fold(n) == fold(self.group) for n in grouping.names])
        return (counts.rows - good) * own, counts.rows * own

    @property
    def _most_faults(self) -> float:
        return 1 - self.limit if self.needs_labels else self.limit

    def counts(self, tally: Tally, grouping: Grouping) -> np.ndarray:
        return np.concatenate(self._faults(tally, grouping))

    def broken(self, tally: Tally, grouping: Grouping, level: float) -> bool:
        faults, rows = self._faults(tally, grouping)
        return bool(clopper_pearson(faults.sum(), rows.sum(), level)[0] > self._most_faults)

    def finding(self, tally: Tally, grouping: Grouping) -> Finding | None:
        faults, rows = self._faults(tally, grouping)
        if not rows.any():
            return None
        share = float(faults.sum() / rows.sum())
        low = clopper_pearson(faults, rows, 0.05 / len(rows))[0]
        worst = [grouping.names[g] for g in np.argsort(-low) if low[g] > self._most_faults]
        strength = (share - self._most_faults) * float(rows.sum()) ** 0.5
        return Finding(1 - share if self.needs_labels else share, strength, worst)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "figure": self.figure, "group": self.group, "limit": self.limit}


@dataclass
class GapCheck(Check):
    """One metric's gap. ``comparisons`` are those that the tallies were made for."""

    name: str
    limit: float
    comparisons: Sequence[Comparison]
    pairing: Pairing

    def __post_init__(self) -> None:
        self.own = [c for c in self.comparisons if c.metric == self.name]
        self.needs_labels = any(c.needs_labels for c in self.own)
        self.pools_groups = self.pairing.separately

    def counted(self, tally: Tally, grouping: Grouping) -> list[Counted]:
        pairs = zip(self.comparisons, tally.counts(self.comparisons), strict=True)
        return [
            Counted(comparison, partition, counts.map(np.asarray))
            for comparison, counts in pairs
            if comparison.metric == self.name
            for partition in self.pairing.partitions(grouping)
        ]

    def counts(self, tally: Tally, grouping: Grouping) -> np.ndarray:
        own = [item.counts for item in self.counted(tally, grouping)]
        parts = [(c.hits, c.rows, c.group_hits, c.group_rows) for c in own]
        return np.concatenate([np.ravel(part) for each in parts for part in each])

    def broken(self, tally: Tally, grouping: Grouping, level: float) -> bool:
        counted = self.counted(tally, grouping)
        # Unless some rate leaves its bounds, no pair shows a gap that is not there. The audit's
        # melded bounds are narrower, but are not computed precisely at levels this small.
        ends = 2 * sum(len(item.partition.names) for item in counted)
        for item in counted:
            for counts in item.families:
                low, high = item.comparison.contrast.rate_bounds(counts, level / ends)
                if len(low) > 1 and item.comparison.contrast.widest(high, low) > self.limit:
                    return True
        return False

    def finding(self, tally: Tally, grouping: Grouping) -> Finding | None:
        found = []
        for item in self.counted(tally, grouping):
            contrast = item.comparison.contrast
            for family, counts in enumerate(item.families):
                rates = contrast.rates(counts)
                if (present := ~np.isnan(rates)).sum() < 2:
                    continue
                low, high = contrast.rate_bounds(counts, 0.01)
                sure = np.where(present, low, -np.inf), np.where(present, high, np.inf)
                gap = float(contrast.spread(np.nanmin(rates), np.nanmax(rates)))
                strength = float(contrast.widest(high, low)) - self.limit
                groups = item.pair(family, *sure)["groups"]
                found += [] if np.isnan(gap) else [(gap, strength, groups, item.comparison)]
        if not found:
            return None
        _, _, groups, comparison = max(found, key=lambda entry: entry[1])
        gap = max(entry[0] for entry in found)
        rows = (tally.coverage() if self.needs_labels else tally.sizes()).rows.sum()
        strength = (gap - self.limit) * float(rows) ** 0.5
        return Finding(gap, strength, groups, comparison.label_name)

    def to_dict(self) -> dict[str, Any]:
        ratio = self.own[0].contrast.is_ratio
        return {
            "name": self.name,
            "figure": "ratio" if ratio else "gap",
            "group": None,
            "limit": self.limit,
        }


def list_checks(fitted: Calibration, auditor: Auditor) -> tuple[list[Check], float]:
    """The checks, and the level that each gets for all of its looks together."""
    terms, level = auditor.terms, 1 - auditor.terms.confidence
    floors: dict[str | None, float] = {None: terms.min_coverage} if terms.min_coverage else {}
    if not floors:
        floors, level = (
            _default_floors(fitted, _UNLUCKY_SHARE * level),
            (1 - _UNLUCKY_SHARE) * level,
        )
    checks: list[Check] = [ShareCheck("coverage", floor, group) for group, floor in floors.items()]
    checks += [ShareCheck("referral_share", terms.max_referral)] if terms.max_referral else []
    checks += [
        GapCheck(name, limit, auditor.comparisons, terms.pairing)
        for name, limit in auditor.limits.items()
    ]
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
    return {key: float(betaincinv(*own, level / len(shapes))) for key, own in shapes.items()}
