"""Scores that grow down the ranking of a row's labels, and their fast paths on the CPU."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from faircover.core.rates.bounds import Array
from faircover.plugin_api import Rows, Term
from faircover.plugins.scores.shared.base import BlockwiseScore, ranked_above

_FIRST_RANKS = 32
_NETWORK_COLUMNS = 16


@dataclass(frozen=True)
class Place:
    """Where labels stand in their rows. Ranks start at 1, and ties go by column.

    The fields are float64 and broadcast together: all tensors, all NumPy arrays, or terms.
    """

    probability: Any
    above: Any
    rank: Any
    top: Any
    noise: Any


def exact(probabilities: Any) -> Any:
    """Round to multiples of 2**-52, whose float64 sums up to 2 are exact in any order.

    Every path then gives the same score to the last bit, which matters where scores tie.
    """
    if isinstance(probabilities, Tensor):
        return probabilities.double() + 1 - 1
    shifted = np.add(probabilities, 1, dtype=np.float64)
    shifted -= 1
    return shifted


@dataclass(kw_only=True)
class RankedScore(BlockwiseScore):
    """``randomized=False`` replaces each row's uniform draw with 1."""

    randomized: bool = True

    uses_top = False
    """Whether ``at`` reads ``place.top``, which costs a pass over the table."""

    @abstractmethod
    def at(self, place: Place) -> Any:
        """The score of a label in this place. It must not fall as the rank grows."""

    def __call__(self, rows: Rows) -> Tensor:
        return self._scores(rows, self._noise(rows))

    def _scores(self, rows: Rows, noise: Tensor) -> Tensor:
        ordered, order = rows.probabilities.sort(dim=1, descending=True, stable=True)
        mass = exact(ordered)
        rank = torch.arange(1, mass.shape[1] + 1, dtype=mass.dtype, device=mass.device)
        place = Place(mass, mass.cumsum(dim=1) - mass, rank, mass[:, :1], noise[:, None])
        scores = torch.empty_like(mass).scatter_(1, order, self.at(place))
        return self.keep_top(scores, rows.probabilities)

    def formula(self, probabilities: Sequence[Term]) -> Sequence[Term] | None:
        if self.randomized and not self.conservative:
            return None
        masses, places = [p + 1 - 1 for p in probabilities], []
        for label, mass in enumerate(masses):
            flags, others = ranked_above(probabilities, label), masses[:label] + masses[label + 1 :]
            above = Term.total([flag * other for flag, other in zip(flags, others, strict=True)])
            places.append((mass, above, 1 + Term.total(flags)))
        top = Term.total([(rank == 1) * mass for mass, _, rank in places])
        scores = [self.at(Place(*place, top, float(not self.conservative))) for place in places]
        return self.keep_top_terms(scores, probabilities)

    def block_true_label(self, rows: Rows) -> Tensor:
        """Looks only at the few labels ahead of the true one."""
        if not rows.probabilities.is_cpu:
            return self._scores(rows, self._draws(rows)).gather(1, rows.labels[:, None])[:, 0]
        table = rows.probabilities.numpy()
        true, rival_rows, rivals = _ahead_of(table, rows.labels.numpy())
        above = np.bincount(rival_rows, exact(rivals), len(table))
        rank = np.bincount(rival_rows, minlength=len(table)) + 1.0
        top = exact(table.max(axis=1)) if self.uses_top else None
        scores = self.at(Place(exact(true), above, rank, top, self._draws(rows).numpy()))
        if self.nonempty:
            scores[rank == 1] = -math.inf
        return torch.from_numpy(scores)

    def block_below(self, rows: Rows, thresholds: Tensor) -> Tensor:
        """Under one threshold a row's set is its top labels, so only their number is needed."""
        if rows.probabilities.is_cpu and len(rows) == 1:
            return torch.from_numpy(self._one_row(rows) <= thresholds.numpy())
        if not rows.probabilities.is_cpu or thresholds.shape[-1:] not in ((), (1,)):
            return super().block_below(rows, thresholds)
        table, noise = rows.probabilities.numpy(), self._noise(rows).numpy()
        limits = np.broadcast_to(thresholds.numpy().ravel(), len(table))
        sizes, lowest, tied = self._cut(table, noise, limits, _FIRST_RANKS)
        return torch.from_numpy(_top_entries(table, sizes, lowest, np.flatnonzero(tied)))

    def _one_row(self, rows: Rows) -> Array:
        """Its scores ``(1, classes)``, in as few calls as can be."""
        row = rows.probabilities.numpy()[0]
        order = (-row).argsort(kind="stable")
        mass, scores = exact(row[order]), np.empty((1, len(row)))
        rank = np.arange(1.0, len(row) + 1)
        scores[0, order] = self.at(
            Place(mass, mass.cumsum() - mass, rank, mass[0], self._noise(rows).item())
        )
        if self.nonempty:
            scores[0, order[0]] = -math.inf
        return scores

    def _cut(
        self, table: Array, noise: Array, limits: Array, ranks: int
    ) -> tuple[Array, Array, Array]:
        """Each set's size, its lowest probability, and whether the next label ties with that."""
        ordered = _largest(table, ranks)
        sizes = self._count(exact(ordered), noise, limits)
        following = sizes * len(table) + np.arange(len(table))
        lowest = ordered.take(following - len(table))
        lowest[sizes == 0] = math.inf
        tied = (ordered.take(following, mode="clip") == lowest) & (sizes < len(ordered))
        if ranks < table.shape[1] and len(more := np.flatnonzero(sizes == ranks)):
            further = self._cut(table[more], noise[more], limits[more], 8 * ranks)
            sizes[more], lowest[more], tied[more] = further
        return sizes, lowest, tied

    def _count(self, mass: Array, noise: Array, limits: Array) -> Array:
        """How many of each column's falling probabilities score within its limit."""
        if len(mass) > mass.shape[1] / 100:  # too few rows to repay a call for each rank
            rank = np.arange(1.0, len(mass) + 1)[:, None]
            place = Place(mass, mass.cumsum(axis=0) - mass, rank, mass[0], noise)
            sizes: Array = (self.at(place) <= limits).sum(axis=0)
        else:
            above, counted = np.zeros_like(noise), np.zeros(len(noise), np.int16)
            for step, at_rank in enumerate(mass):
                counted += (
                    self.at(Place(at_rank, above, np.float64(step + 1), mass[0], noise)) <= limits
                )
                above += at_rank
            sizes = counted.astype(np.int64)
        return sizes.clip(min=1) if self.nonempty else sizes

    def _noise(self, rows: Rows) -> Tensor:
        """The share of a label's own probability that counts against it in a set."""
        if self.conservative:
            return rows.probabilities.new_zeros(len(rows), dtype=torch.float64)
        return self._draws(rows)

    def _draws(self, rows: Rows) -> Tensor:
        if self.randomized:
            return rows.noise()
        return rows.probabilities.new_ones(len(rows), dtype=torch.float64)


def _largest(table: Array, count: int) -> Array:
    """Each row's ``count`` largest values in falling order, transposed to one row a rank."""
    columns = table.shape[1]
    if columns <= _NETWORK_COLUMNS:
        # An insertion sort of all rows at once beats one call for each short row.
        ranks, spare = list(table.T.copy()), np.empty(len(table), table.dtype)
        for end in range(1, columns):
            for i in range(end, 0, -1):
                np.minimum(ranks[i - 1], ranks[i], out=spare)
                np.maximum(ranks[i - 1], ranks[i], out=ranks[i - 1])
                ranks[i], spare = spare, ranks[i]
        return np.stack(ranks[:count])
    if 8 * count < columns:
        table = np.partition(table, -count, axis=1)[:, -count:]
    return np.sort(table, axis=1)[:, : -count - 1 : -1].T.copy()


def _ahead_of(table: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Each label's own value, then the row and the value of every entry ranked above one."""
    true_cells = np.arange(0, table.size, table.shape[1]) + labels
    true = table.take(true_cells)
    rivals = table >= true[:, None]
    rivals.put(true_cells, False)
    cells = np.flatnonzero(rivals)
    rows, values = cells // table.shape[1], table.take(cells)
    tied = np.flatnonzero(values == true.take(rows))
    behind = tied[cells[tied] > true_cells[rows[tied]]]
    return true, np.delete(rows, behind), np.delete(values, behind)


def _top_entries(table: Array, sizes: Array, lowest: Array, tied: Array) -> Array:
    """A mask of each row's ``sizes`` top entries, the last of which has the value ``lowest``.

    In the rows ``tied`` more entries have that value, and the first columns win.
    """
    mask: Array = table >= lowest[:, None]
    if len(tied):
        equal = table[tied] == lowest[tied, None]
        room = sizes[tied] - (mask[tied] & ~equal).sum(axis=1)
        mask[tied] &= ~equal | (equal.cumsum(axis=1) <= room[:, None])
    return mask
