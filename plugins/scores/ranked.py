"""Scores that grow down the ranking of a row's labels, and their shared fast paths."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from faircover.core.rows import Rows
from faircover.plugins.scores.blockwise import BlockwiseScore


@dataclass(frozen=True)
class Place:
    """Where labels stand in their rows. Ranks start at 1, and ties go by column."""

    probability: Tensor
    above: Tensor
    rank: Tensor
    top: Tensor
    noise: Tensor | float


def exact(probabilities: Tensor) -> Tensor:
    """Round to multiples of 2**-52, whose float64 sums up to 2 are exact in any order.

    Every path then gives the same score to the last bit, which matters where scores tie.
    """
    return probabilities.to(torch.float64, copy=True).add_(1).sub_(1)


@dataclass(kw_only=True)
class RankedScore(BlockwiseScore):
    """``randomized=False`` replaces each row's uniform draw with 1."""

    randomized: bool = True

    @abstractmethod
    def at(self, place: Place) -> Tensor:
        """The score of a label in this place. It must not fall as the rank grows."""

    def __call__(self, rows: Rows) -> Tensor:
        ordered, order = rows.probabilities.sort(dim=1, descending=True, stable=True)
        scores = self._down_the_ranking(ordered, self._noise(rows))
        return torch.empty_like(scores).scatter_(1, order, scores)

    def _noise(self, rows: Rows) -> Tensor | float:
        return rows.noise()[:, None] if self.randomized else 1.0

    def _scored(self, place: Place) -> Tensor:
        scores = self.at(place)
        return scores.masked_fill_(place.rank == 1, -math.inf) if self.nonempty else scores

    def _down_the_ranking(self, ordered: Tensor, noise: Tensor | float) -> Tensor:
        mass = exact(ordered)
        rank = torch.arange(1, mass.shape[1] + 1, dtype=torch.float64, device=mass.device)
        return self._scored(Place(mass, mass.cumsum(dim=1) - mass, rank, mass[:, :1], noise))
