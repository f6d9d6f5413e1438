"""Adaptive prediction sets (Romano, Sesia and Candès 2020)."""

from dataclasses import dataclass
from typing import Any

from faircover.plugins.scores.shared.ranked import Place, RankedScore


@dataclass(kw_only=True)
class APS(RankedScore):
    """The probability ranked above the label, plus a random share of the label's own.

    With ``crossing`` a set also holds the label whose probability crosses the threshold, as in
    the text of Wu et al. (2025). No set is then empty, and coverage exceeds its target.
    """

    crossing: bool = False

    @property
    def conservative(self) -> bool:  # type: ignore[override]
        return self.crossing

    def at(self, place: Place) -> Any:
        return place.above + place.noise * place.probability
