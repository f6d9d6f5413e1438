"""The metrics that compare inclusion rates by subtraction (Vadlamani et al. 2025)."""

from torch import Tensor

from faircover.core.interfaces.metric import Coverage
from faircover.plugin_api import FairnessMetric


class DemographicParity(FairnessMetric):
    """P(label in set | group)."""

    def cells(self, labels: Tensor, label: int) -> dict[str, Tensor]:
        return {"all rows": labels >= 0}


class EqualOpportunity(FairnessMetric):
    """P(label in set | the label is true, group)."""

    def cells(self, labels: Tensor, label: int) -> dict[str, Tensor]:
        return {"rows where it is true": labels == label}


class PredictiveEquality(FairnessMetric):
    """P(label in set | the label is false, group)."""

    def cells(self, labels: Tensor, label: int) -> dict[str, Tensor]:
        return {"rows where it is false": labels != label}


class EqualizedOdds(FairnessMetric):
    """The rates of equal opportunity and of predictive equality."""

    def cells(self, labels: Tensor, label: int) -> dict[str, Tensor]:
        return EqualOpportunity().cells(labels, label) | PredictiveEquality().cells(labels, label)


class EqualizedCoverage(Coverage):
    """P(true label in set | group), as in Romano et al. 2020."""
