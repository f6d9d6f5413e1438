"""Keeps tied probabilities tied between calibration and prediction.

Where many rows share a value, as with trees and forests, the threshold lies exactly on it. The
double 1/7 and the text 0.142857 differ by 1e-7, which would push all those rows out of their sets.
So a new probability that differs from such a value by rounding alone is replaced by it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from faircover.core.data.rows import Rows, blocks
from faircover.core.errors import require

_TIED_SHARE, _COMMON_SHARE, _MOST_VALUES = 0.005, 0.001, 512
_ENTRIES = 2**17
# What rounding to 6 decimals can do, and to 3. The second serves only if nearly all values tie.
_NARROW, _WIDE, _NEARLY_ALL = 6e-7, 6e-4, 0.9
_SAME = 1e-12


@dataclass(frozen=True)
class TiedValues:
    """A probability within ``margins[i]`` of ``values[i]`` counts as that value. They rise."""

    values: tuple[float, ...]
    margins: tuple[float, ...]

    @classmethod
    def find(cls, sample: Rows) -> Self | None:
        """The common values of a sample of calibration rows; None if ties are rare."""
        if not sample.classes:  # other predictions are no probabilities
            return None
        table = sample.probabilities.cpu().double().numpy()
        true = table[np.arange(len(table)), sample.labels.cpu().numpy()]
        if _count(true)[1].max(initial=0) <= max(1, _TIED_SHARE * len(table)):
            return None
        table = table[: max(1, _ENTRIES // table.shape[1])]
        values, counts = _count(table.ravel())
        commonest = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
        kept = np.sort(commonest[counts[commonest] >= max(2, _COMMON_SHARE * len(table))])
        widest = _WIDE if counts[kept].sum() >= _NEARLY_ALL * counts.sum() else _NARROW
        gaps = np.diff(values, prepend=0, append=1)
        margins = np.minimum(widest, np.minimum(gaps[:-1], gaps[1:])[kept] / 3)
        return cls(tuple(values[kept].tolist()), tuple(margins.tolist())) if len(kept) else None

    @cached_property
    def ranges(self) -> tuple[Tensor, Tensor, Tensor]:
        """The values, with the lowest and the highest probability that count as each."""
        values, margins = torch.tensor([self.values, self.margins], dtype=torch.float64)
        return values, values - margins, values + margins

    def restore(self, probabilities: Tensor) -> Tensor:
        """``probabilities`` in float64, with the tied values put back."""
        values, low, high = (part.to(probabilities.device) for part in self.ranges)
        restored = probabilities.to(torch.float64, copy=True)
        for block in blocks(restored):
            part = restored[block]
            nearest = torch.searchsorted(high, part).clamp(max=len(values) - 1)
            inside = (part >= low[nearest]) & (part <= high[nearest])
            restored[block] = torch.where(inside, values[nearest], part)
        return restored


def _count(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values but 0 and 1, which no rounding moves. A last bit's difference is none."""
    ordered = np.sort(values[(values > 0) & (values < 1)])
    nearer_end = np.minimum(ordered, 1 - ordered)
    firsts = np.flatnonzero(np.diff(ordered, prepend=-1) > _SAME * nearer_end)
    return ordered[firsts], np.diff(firsts, append=len(ordered))


def match_precision(probabilities: Tensor, bits: int | None) -> Tensor:
    """For a predictor of format 1, which kept only the ``bits`` of its tied probabilities."""
    if bits == 32:
        return probabilities.float()
    # A few float64 rows, such as [0.5, 0.5], may fit by chance.
    suspect = probabilities.element_size() == 4 or len(probabilities) >= 100
    require(
        not (bits == 64 and suspect and _fits_float32(probabilities)),
        "the calibration probabilities were float64 with many ties, and these are float32. "
        "Rounding would move tied rows out of their sets: pass them at the same precision, or "
        "calibrate again",
    )
    return probabilities


def _fits_float32(values: Tensor) -> bool:
    return values.float().to(values.dtype).equal(values)
