"""Disparate impact: demographic parity, compared by ratio."""

import numpy as np

from faircover.core.rates.bounds import Array, beta_exceedance
from faircover.fairness_metrics.parity import DemographicParity
from faircover.plugin_api import Difference


class Ratio(Difference):
    """The gap ``1 - lowest / highest``. Rates that are all zero have gap 0.

    Observing no hit at all still leaves the upper bound at 1: the true rates may be 0.001 and 0.
    """

    is_ratio = True

    def spread(self, low: Array, high: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(high == 0, 0.0, 1 - low / high)

    def exceedance(self, first: Array, second: Array, gap: float) -> Array:
        return beta_exceedance(first, second, 1 - gap, 0.0)


class DisparateImpact(DemographicParity):
    """P(label in set | group), with the gap ``1 - lowest / highest``."""

    contrast = Ratio()
