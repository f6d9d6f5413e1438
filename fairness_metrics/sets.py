"""Metrics of the whole set. A set of one label decides, and any other is referred to a person."""

import numpy as np
from torch import Tensor

from faircover.core.interfaces.metric import Referral, Size
from faircover.core.rates.bounds import Array
from faircover.fairness_metrics.parity import Ratio
from faircover.plugin_api import Counts, SetMetric


class ReferralParity(Referral):
    """P(the set does not hold exactly one label | group)."""


class DecisionParity(SetMetric):
    """P(the set holds the label alone | group)."""

    def measure(self, sets: Tensor, labels: Tensor | None, label: int) -> Tensor:
        return sets[:, label] & (sets.sum(dim=1) == 1)


class StrictRatio(Ratio):
    """A ratio that is undefined where every rate is zero: deciding for nobody meets no rule."""

    def gap(self, counts: Counts) -> Array:
        return np.where(counts.hits.any(axis=-1), super().gap(counts), np.nan)

    def range_gap(self, counts: Counts) -> Array:
        return np.where(counts.hits.any(axis=-1), super().range_gap(counts), np.nan)

    def passes(self, counts: Counts, closeness: float, level: float, melded: bool = True) -> Array:
        return np.asarray(
            counts.hits.any(axis=-1) & super().passes(counts, closeness, level, melded)
        )


class DecisionRatio(DecisionParity):
    """P(the set holds the label alone | group), with the gap ``1 - lowest / highest``."""

    contrast = StrictRatio()


class WrongDecisionParity(DecisionParity):
    """P(the set holds the label alone | the label is false, group)."""

    def cells(self, labels: Tensor, label: int) -> dict[str, Tensor]:
        return {"rows where it is false": labels != label}


class SizeParity(Size):
    """E[labels in the set | group]. Its closeness is a number of labels.

    People who choose from a set feel its size more than its coverage (Cresswell et al. 2025).
    """
