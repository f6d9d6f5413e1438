"""Recognises rows that were seen at calibration, from hashes that say nothing else of them."""

import math
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, gammaln

from faircover.core.data.noise import probability_keys, uniform
from faircover.core.data.rows import Rows

_STREAM = 2**40
_CALIBRATION_HASHES, _POPULATION_HASHES = 128, 100_000
_FALSE_ALARM = 1e-4


def row_hashes(rows: Rows) -> NDArray[np.uint32]:
    """32 bits of each row's probabilities and, if it has one, its id."""
    keys = rows.keys if rows.id_keys is None else rows.keys ^ probability_keys(rows.probabilities)
    return np.asarray(uniform(keys, 0, _STREAM).cpu().numpy() * 2**32, np.uint32)


@dataclass(frozen=True)
class Fingerprint:
    """Some rows' smallest hashes, in base 64.

    ``chance`` bounds the probability that a fresh row has a given one of them. Where nearly all
    rows tie, ``total`` is the sum of all their hashes, which fresh rows would hardly give.
    """

    hashes: str
    chance: float = 0.0
    total: str | None = None

    @classmethod
    def of_calibration(cls, sample: Rows, rows: Rows) -> Self:
        """Keeps hashes that occur once, since a value that a tree gives often proves nothing.

        ``sample`` holds all copies of its own rows, out of ``rows``.
        """
        hashes, counts = np.unique(row_hashes(sample), return_counts=True)
        once, twice = hashes[counts == 1], int((counts == 2).sum())
        # The Good-Turing estimate, raised by three standard errors.
        chance = 2 * (twice + 3 * math.sqrt(twice) + 3) / (len(rows) * max(1, len(once)))
        total = None
        if 2 * len(once) < len(sample):
            hashes = row_hashes(rows)
            total = str(hashes.sum(dtype=np.uint64)) if _hardly_recurs(hashes) else None
        return cls(_encoded(once[:_CALIBRATION_HASHES]), chance, total)

    @classmethod
    def of_population(cls, rows: Rows) -> Self:
        return cls(_encoded(np.unique(row_hashes(rows))[:_POPULATION_HASHES]))

    @cached_property
    def known(self) -> NDArray[np.uint32]:
        return np.frombuffer(b64decode(self.hashes), "<u4")

    def found_in(self, rows: Rows) -> NDArray[np.bool_]:
        """Which of the known hashes these rows have."""
        return np.isin(self.known, row_hashes(rows))

    def reused_share(self, found: NDArray[np.bool_], rows: int) -> float:
        """The share of the calibration rows among so many ``rows``; 0 if chance explains it."""
        hits, by_chance = int(found.sum()), -math.expm1(-rows * self.chance)
        if not hits or bdtrc(hits - 1, len(found), by_chance) > _FALSE_ALARM:
            return 0.0
        return (hits / len(found) - by_chance) / (1 - by_chance)

    def has_strangers(self, rows: Rows) -> bool:
        """Whether some row is certainly not of the population."""
        hashes = row_hashes(rows)
        if len(self.known) == _POPULATION_HASHES:
            hashes = hashes[hashes <= self.known[-1]]
        places = self.known.searchsorted(hashes).clip(max=len(self.known) - 1)
        return bool((self.known[places] != hashes).any())


def _hardly_recurs(hashes: NDArray[np.uint32]) -> bool:
    """No population makes these counts likelier than the one with just these shares."""
    counts, rows = np.unique(hashes, return_counts=True)[1], len(hashes)
    chance = gammaln(rows + 1) - gammaln(counts + 1).sum() + counts @ np.log(counts / rows)
    return bool(chance < math.log(_FALSE_ALARM))


class Reuse:
    """Looks for a calibration's rows, batch by batch."""

    def __init__(self, seen: Fingerprint) -> None:
        self._seen, self._found = seen, np.zeros(len(seen.known), bool)
        self._rows = self._total = 0

    def add(self, rows: Rows) -> None:
        hashes = row_hashes(rows)
        self._found |= np.isin(self._seen.known, hashes)
        self._rows += len(rows)
        self._total += int(hashes.sum(dtype=np.uint64))

    def share(self) -> float:
        """The share of the calibration rows among those so far; 0 if chance explains it."""
        if str(self._total) == self._seen.total:
            return 1.0
        return self._seen.reused_share(self._found, self._rows)


def _encoded(hashes: NDArray[np.uint32]) -> str:
    return b64encode(hashes.astype("<u4").tobytes()).decode()
