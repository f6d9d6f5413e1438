"""From a rank to a threshold, where scores may tie."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from faircover.core.rates.bounds import Array

NEVER, ALWAYS = (-np.inf, 0.0), (np.inf, 1.0)
Cut = tuple[float, float]
"""A key, and the largest draw in (0, 1) with which a row that has just this key is a hit."""


@dataclass(frozen=True)
class RankedCell:
    """One group's keys and draws, sorted by the key and then by the draw.

    Keys up to ``atom`` are hits under any threshold, as a top label is under ``nonempty=true``.
    ``has_atom`` says that rows with such keys may exist.
    """

    keys: Array
    draws: Array
    window: int
    atom: float
    has_atom: bool

    @classmethod
    def of(cls, keys: Array, draws: Array, window: int, atom: float, has_atom: bool) -> Self:
        order = np.lexsort([draws, keys])
        return cls(keys[order], draws[order], window, atom, has_atom)

    def cut(self, rank: int, kind: str) -> Cut | None:
        """A threshold whose true rate lies from that at ``rank`` to that at ``rank + window``.

        A ``"top"`` one may lie higher, and a ``"bottom"`` one lower. None if ties leave no place.
        """
        if rank > len(self.keys):
            return ALWAYS
        found = self._within(rank - 1, rank - 1 + self.window) if rank else None
        if found or kind == "inner":
            return found
        if kind == "top":
            key = max(float(self.keys[rank - 1]), self.atom) if rank else self.atom
            return key, float(self.draws[rank - 1]) if rank and key > self.atom else 1.0
        lower = self._within(0, rank - 1, last=True) if rank > 1 else None
        return lower or (None if self.has_atom else NEVER)

    def _within(self, start: int, stop: int, last: bool = False) -> Cut | None:
        """A row among these that differs from the next: by its key if any does, else by draw."""
        keys = np.append(self.keys[start : stop + 1], np.inf)[: stop - start + 1]
        draws = np.append(self.draws[start : stop + 1], 1.0)[: stop - start + 1]
        by_key = (keys[:-1] < keys[1:]) & (keys[:-1] >= self.atom)
        by_draw = (draws[:-1] < draws[1:]) & (keys[:-1] == keys[1:]) & (keys[:-1] > self.atom)
        for places, splits in ((np.flatnonzero(by_key), False), (np.flatnonzero(by_draw), True)):
            if len(places):
                place = places[-1 if last else 0]
                return float(keys[place]), float(draws[place]) if splits else 1.0
        return None


def hits(keys: Array, draws: Array, thresholds: Array, limits: Array) -> Array:
    return np.asarray((keys < thresholds) | ((keys == thresholds) & (draws <= limits)))
