"""A fairness metric."""

from torch import Tensor

from faircover import FairnessMetric


class QualifiedOpportunity(FairnessMetric):
    """P(label in set | the true class is that label or a later one, group).

    It suits classes whose columns run from low to high, such as grades or income bands.
    """

    def cells(self, labels: Tensor, label: int) -> dict[str, Tensor]:
        return {"rows at that class or above": labels >= label}
