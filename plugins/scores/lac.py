"""The least ambiguous classifier (Sadinle, Lei and Wasserman 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from faircover.plugin_api import Rows, Term
from faircover.plugins.scores.shared.base import BlockwiseScore


@dataclass(kw_only=True)
class LAC(BlockwiseScore):
    """One minus the label's probability."""

    monotone = True
    one_minus_probability = True

    def __call__(self, rows: Rows) -> Tensor:
        return self.keep_top(1 - rows.probabilities.double(), rows.probabilities)

    def formula(self, probabilities: Sequence[Term]) -> Sequence[Term]:
        return self.keep_top_terms([1 - p for p in probabilities], probabilities)
