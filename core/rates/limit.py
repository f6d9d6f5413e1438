"""A limit: which rate, over which rows, must stand in which relation."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from faircover.core.errors import require
from faircover.core.interfaces.metric import FairnessMetric
from faircover.core.rates.bounds import Array
from faircover.core.rates.contrast import Contrast

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
_RELATIONS = ("at_most", "at_least", "gap_at_most", "ratio_at_least")


@dataclass(frozen=True)
class Limit:
    """``rate`` is "coverage", "referral", "size" or a metric, by name or as an instance.

    ``decision`` is the label that the rate is about, or several: by default, each one. ``at_most``
    and ``at_least`` hold over all rows, or in ``each_group``. The other two compare groups, and an
    infinite gap has them compared with no verdict.

    >>> Limit("coverage", at_least=0.9).verdict([0.91, 0.94])
    'pass'
    """

    rate: str | FairnessMetric
    decision: Any = None
    _: KW_ONLY
    at_most: float | None = None
    at_least: float | None = None
    gap_at_most: float | None = None
    ratio_at_least: float | None = None
    each_group: bool = False

    def __post_init__(self) -> None:
        given = [name for name in _RELATIONS if getattr(self, name) is not None]
        require(len(given) == 1, f"a limit takes exactly one of {', '.join(_RELATIONS)}")
        value, gap = getattr(self, given[0]), self.compares_groups
        require(
            value >= 0 and (self.bound > 0 or not gap), f"{given[0]} is out of range: {value!r}"
        )
        require(not (gap and self.each_group), "each_group is for at_most and at_least")

    @cached_property
    def relation(self) -> str:
        return next(name for name in _RELATIONS if getattr(self, name) is not None)

    @property
    def compares_groups(self) -> bool:
        return self.relation in ("gap_at_most", "ratio_at_least")

    @property
    def is_floor(self) -> bool:
        return self.relation == "at_least"

    @cached_property
    def bound(self) -> float:
        """What the figure is held to. For a ratio, that figure is the gap 1 - lowest / highest."""
        value = getattr(self, self.relation)
        return float(1 - Fraction(str(value)) if self.relation == "ratio_at_least" else value)

    def worst(self, contrast: Contrast, low: Array, high: Array) -> float:
        """The worst that the figure can be, if each group's rate lies from ``low`` to ``high``.

        With the two exchanged, it is the best.
        """
        if self.compares_groups:
            return float(contrast.widest(low, high))
        return float(low.min() if self.is_floor else high.max())

    def excess(self, figure: Any) -> Any:
        """How far a figure, or each of an array, is on the wrong side of the bound."""
        return self.bound - figure if self.is_floor else figure - self.bound

    def verdict(self, interval: Sequence[float], defined: bool = True) -> str | None:
        """Of a true figure in this interval. It cannot pass unless every rate is ``defined``."""
        if math.isinf(self.bound):
            return None
        best, worst = reversed(interval) if self.is_floor else interval
        if self.excess(best) > 0:
            return FAIL
        return PASS if defined and self.excess(worst) <= 0 else INCONCLUSIVE
