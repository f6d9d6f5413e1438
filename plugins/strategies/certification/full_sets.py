"""Full sets are the fallback, and need no test where their gap is known."""

from collections.abc import Sequence

import numpy as np

from faircover.core.rates.contrast import ROUNDING
from faircover.plugin_api import require
from faircover.plugins.strategies.certification.curves import Curve


def check_met_when_always_included(curves: Sequence[Curve]) -> None:
    """A label that is in every set is judged by its exact gap, which needs no interval."""
    for curve in curves:
        comparison = curve.comparison
        gap = float(comparison.contrast.gap(curve.counts(np.inf).always_included()))
        require(
            gap <= curve.closeness + ROUNDING,
            f"no threshold meets {comparison.metric} at closeness {curve.closeness:g}: even full "
            f"sets have a gap of {gap:.3g}",
        )


def check_known_when_always_included(curves: Sequence[Curve]) -> None:
    """A certificate may skip the test of full sets only if their gap is 0 whatever the data."""
    for curve in curves:
        require(
            curve.comparison.full_sets_have_no_gap,
            f"no threshold could be certified for {curve.comparison.metric} at closeness "
            f"{curve.closeness:g}, and under this metric even full sets may have a gap. Raise the "
            "closeness, or gather more rows",
        )
