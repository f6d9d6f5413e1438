"""Conclusive evidence that rows without ids are copies of each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faircover.core.data.noise import mixed

Keys = NDArray[np.int64]

_MOST_KEPT, _BLOCK = 2**14, 2**16
# A sample drawn with replacement, as large as its source, has 37% of repeats and an effect of 2.
_REPEATED_SHARE, _DESIGN_EFFECT = 0.45, 2.5
_PURE_SHARE, _SURPRISE, _FEWEST_COPIED = 0.95, 15.0, 10
# So many counts have a common divisor by chance once in 30,000 times.
_FEWEST_COUNTS, _MOST_ORIGINALS = 16, 4


def set_keys(sets: NDArray[np.bool_]) -> Keys:
    """Equal for equal sets."""
    packed = np.packbits(sets, axis=1)
    return np.asarray(packed @ mixed(np.arange(packed.shape[1], dtype=np.uint64))).view(np.int64)


class Copies:
    """Counts equal rows, batch by batch. Of very many it keeps a sample, picked by their keys."""

    def __init__(self) -> None:
        self._rows = np.empty((0, 2), np.uint64)
        self._counts: NDArray[Any] = np.empty(0)
        self._chances = np.empty(0)
        self._highest = np.uint64(2**64 - 1)

    def add(self, keys: Keys, kinds: Keys, chances: NDArray[np.floating] | None = None) -> None:
        """``kinds`` stands for a row's label and group, and ``keys`` for the rest of it.

        ``chances`` are the model's probabilities of the true labels, if they are known.
        """
        for start in range(0, len(keys), _BLOCK):
            block = slice(start, start + _BLOCK)
            self._add(keys[block], kinds[block], None if chances is None else chances[block])

    def _add(self, keys: Keys, kinds: Keys, chances: NDArray[np.floating] | None) -> None:
        hashes = mixed(keys.view(np.uint64))
        kept = np.flatnonzero(hashes <= self._highest)
        new = hashes[kept] ^ kinds[kept].view(np.uint64)
        # Sorting values is several times faster than sorting their places.
        distinct, counts = np.unique(new, return_counts=True)
        order = np.empty(len(distinct), np.int64)
        order[distinct.searchsorted(new)] = kept
        rows = np.concatenate([self._rows, np.column_stack([hashes[order], distinct])])
        _, first, codes = np.unique(rows[:, 1], True, True)
        own = np.ones(len(order)) if chances is None else chances[order]
        self._counts = np.bincount(codes, np.append(self._counts, counts))
        self._rows, self._chances = rows[first], np.append(self._chances, own)[first]
        if len(first) > _MOST_KEPT:
            self._highest = np.partition(self._rows[:, 0], _MOST_KEPT // 2)[_MOST_KEPT // 2]
            inside = self._rows[:, 0] <= self._highest
            self._rows, self._counts = self._rows[inside], self._counts[inside]
            self._chances = self._chances[inside]

    def share_their_labels(self) -> bool:
        """Copies share their label and group too, where rows in one leaf of a tree do not."""
        codes = np.unique(self._rows[:, 0], return_inverse=True)[1]
        sizes, total = np.bincount(codes, self._counts), self._counts.sum()
        repeats = (self._counts - 1) * (self._counts == sizes[codes])
        return bool(
            (sizes > 1).sum() >= _FEWEST_COPIED
            and self._counts[repeats > 0].sum() >= _PURE_SHARE * sizes[sizes > 1].sum()
            and -repeats @ np.log(self._chances.clip(0.01)) >= _SURPRISE
            and (
                repeats.sum() >= _REPEATED_SHARE * total
                or 1 + repeats @ self._counts / total >= _DESIGN_EFFECT
            )
        )

    def times(self) -> float:
        """How often a row comes: 1 unless it is certain that the rows are copies."""
        if self.share_their_labels():
            return float(self._counts @ self._counts / self._counts.sum())
        return self.divisor()

    def divisor(self) -> int:
        """How often the whole table was repeated, if it certainly was; else 1."""
        divisor = int(np.gcd.reduce(self._counts.astype(np.int64)))
        # A table of frequencies in round numbers has a divisor too, but large quotients.
        few = self._counts.sum() <= _MOST_ORIGINALS * divisor * len(self._counts)
        return divisor if len(self._counts) >= _FEWEST_COUNTS and few else 1
