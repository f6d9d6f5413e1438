"""The nodes of the graph that a model was made on, so that they can be found in a later one."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata
from torch import Tensor

USES = ("training", "validation", "calibration")
# In standard errors. Two scorings of the same nodes differ by at most the root of 2 of them.
_CONCLUSIVE_FALL = 5.0
# Of the lead over chance. A graph that has changed may cost the model some of it.
_KEPT_SHARE = 0.6


@dataclass(frozen=True)
class SeenNodes:
    """The split's nodes, part after part: hashes of their ids, and their positions in ``USES``.

    The calibration nodes have ``labels`` and, if the strategy reads groups, ``memberships``.
    """

    keys: Tensor
    uses: Tensor
    labels: Tensor
    memberships: Tensor | None = None

    def locate(self, keys: Tensor) -> Tensor:
        """Each one's node in another graph, or -1."""
        ordered, order = keys.sort()
        nearest = torch.searchsorted(ordered, self.keys).clamp(max=len(keys) - 1)
        return torch.where(ordered[nearest] == self.keys, order[nearest], -1)

    def calibrating(self, located: Tensor) -> Tensor:
        """Of the result of ``locate``, the calibration nodes' part."""
        return located[self.uses == USES.index("calibration")]

    def used_for(self, located: Tensor, nodes: int) -> NDArray[np.object_]:
        """What each node of the other graph served for; None if its label was never seen."""
        names, found = np.full(nodes, None, object), located >= 0
        names[located[found].numpy()] = np.array(USES, object)[self.uses[found].numpy()]
        return names

    def missing_share(self, present: Tensor) -> float:
        """The share of the calibration nodes that are not ``present``, in the worst known group."""
        known = torch.zeros(len(present), 1) if self.memberships is None else self.memberships
        codes = known.unique(dim=0, return_inverse=True)[1]
        return float((codes.bincount((~present).double()) / codes.bincount()).max())


def skill_of(probabilities: Tensor, labels: Tensor) -> float:
    """How accurate a model is: times the root of the rows, its lead over chance in errors.

    Like an AUC it rests on ranks, so it also measures a model whose top label is always the same,
    and does not move when a model only grows surer of itself.
    """
    ranks = rankdata(probabilities.numpy(), axis=0)
    truth = np.eye(probabilities.shape[1])[labels.numpy()]
    ranks, truth = ranks - ranks.mean(axis=0), truth - truth.mean(axis=0)
    variance = float(((ranks.T @ ranks) * (truth.T @ truth)).sum())  # over shuffles of the labels
    return float((ranks * truth).sum()) / variance**0.5 if variance > 1e-9 else 0.0


def lost_skill(before: float, now: float, rows: int) -> bool:
    """Whether so many labels clearly are not those of the nodes that they were matched with."""
    return now < _KEPT_SHARE * before and (before - now) * rows**0.5 > _CONCLUSIVE_FALL
