"""Plots of reports. Each returns a matplotlib ``Figure``, and none touches pyplot's state."""

from faircover.plots.calibration_size import calibration_size
from faircover.plots.closeness import closeness
from faircover.plots.export import save
from faircover.plots.group_coverage import group_coverage
from faircover.plots.rates import rates
from faircover.plots.score_distributions import score_distributions
from faircover.plots.tradeoff import tradeoff

__all__ = [
    "calibration_size",
    "closeness",
    "group_coverage",
    "rates",
    "save",
    "score_distributions",
    "tradeoff",
]
