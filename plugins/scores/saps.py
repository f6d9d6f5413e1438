"""Sorted adaptive prediction sets (Huang et al. 2024)."""

import math
from dataclasses import dataclass
from typing import Any

from faircover.plugin_api import require
from faircover.plugins.scores.shared.ranked import Place, RankedScore


@dataclass(kw_only=True)
class SAPS(RankedScore):
    """APS with every probability but the largest replaced by ``weight``."""

    weight: float = 0.2

    uses_top = True

    def __post_init__(self) -> None:
        require(0 < self.weight < math.inf, f"weight must be positive, got {self.weight}")

    def at(self, place: Place) -> Any:
        lower = place.top + (place.rank - 2 + place.noise) * self.weight
        return (place.rank == 1) * place.noise * place.top + (place.rank > 1) * lower
