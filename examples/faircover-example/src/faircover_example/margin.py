"""A score."""

import torch
from torch import Tensor

from faircover import Rows, Score


class Margin(Score):
    """The largest probability of any other label, less the label's own."""

    def __call__(self, rows: Rows) -> Tensor:
        probabilities = rows.probabilities.double()
        first, second = probabilities.topk(2, dim=1).values.split(1, dim=1)
        return torch.where(probabilities == first, second, first) - probabilities
