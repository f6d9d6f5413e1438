"""Regularised adaptive prediction sets (Angelopoulos, Bates, Malik and Jordan 2021)."""

import math
from dataclasses import dataclass
from typing import Any

from faircover.plugin_api import require
from faircover.plugins.scores.aps import APS
from faircover.plugins.scores.shared.ranked import Place


@dataclass(kw_only=True)
class RAPS(APS):
    """APS, plus ``penalty`` for each rank past ``k_reg``."""

    penalty: float = 0.01
    k_reg: int = 1

    def __post_init__(self) -> None:
        require(0 <= self.penalty < math.inf, f"penalty must be at least 0, got {self.penalty}")
        require(self.k_reg >= 0, f"k_reg must be at least 0, got {self.k_reg}")

    def at(self, place: Place) -> Any:
        return super().at(place) + self.penalty * (place.rank - self.k_reg).clip(min=0)
