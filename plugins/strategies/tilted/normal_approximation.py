"""What the tuning rows foretell about the tests of one comparison.

Everything here is a normal approximation. It steers choices, and never decides a pass.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from faircover.core.rates.bounds import Array
from faircover.core.rates.comparison import Comparison
from faircover.plugin_api import Rows

# A rate read through the proxy is taken to be off by about three points, like one observed on
# this many rows. It keeps the tilt from chasing the noise of a small group.
_PROXY_ROWS = 200


@dataclass(frozen=True)
class NormalApproximation:
    """``weights @ included`` estimates each group's rate, as well as ``tuning_rows`` would.

    The pair (a, b) meets the criterion when ``scale * rate[a] - rate[b] <= shift``.
    """

    label: int | None
    weights: Array
    tuning_rows: Array
    certifying_rows: Array
    scale: float
    shift: float

    @classmethod
    def of(
        cls,
        comparison: Comparison,
        closeness: float,
        rows: Rows,
        guess: Array | None,
        ratio: float,
        merging: Array | None = None,
    ) -> Self:
        """``guess`` is the proxy's chance of each group, ``(groups, rows)``, if it may be used.

        ``ratio`` is the number of certifying rows for each tuning row. ``merging`` says which of
        the crossed groups make up each group that is compared, if they are not the same.
        """
        in_cell = comparison.members.numpy()[rows.labels.cpu().numpy()]
        groups = np.arange(len(rows.groups.names))[:, None]
        members = (groups == rows.groups.codes.cpu().numpy()) & in_cell
        if merging is not None:
            members, guess = merging @ members, None if guess is None else merging @ guess
        sizes = np.maximum(members.sum(axis=1), 0.5)
        weights = members / sizes[:, None]
        worth = sizes
        if guess is not None:
            worth = sizes + _PROXY_ROWS / 2  # the proxy was fitted on the same rows
            trust = (sizes / (sizes + _PROXY_ROWS))[:, None]
            guessed = guess * in_cell
            guessed /= guessed.sum(axis=1, keepdims=True) + 1e-300
            weights = trust * weights + (1 - trust) * guessed
        # For a difference or a ratio, the lowest rate allowed is linear in the highest.
        high = np.array([1.0, 0.5])
        widest = comparison.contrast.spread(0 * high, high)
        low = high * (widest - closeness) / (widest - comparison.contrast.spread(high, high))
        scale = 2 * float(low[0] - low[1])
        return cls(comparison.label, weights, worth, ratio * sizes, scale, scale - float(low[0]))

    def excess(self, rates: Array) -> Array:
        """By how much each ordered pair misses the criterion. Groups are on the last axis."""
        step = 0.5 / self.certifying_rows  # exact tests pay for counts being whole
        high, low = self.scale * (rates + step), rates - step
        excess: Array = high[..., :, None] - low[..., None, :] - self.shift
        return np.where(np.eye(len(step), dtype=bool), -1e3, excess)

    def variance(self, rates: Array, rows: Array) -> Array:
        """Of each observed rate, padded as exact tests are near 0 and 1."""
        variance: Array = ((rates * (1 - rates)).clip(0) + 1.5 / self.certifying_rows) / rows
        return variance

    def pair_error(self, variance: Array) -> Array:
        return np.sqrt(self.scale**2 * variance[..., :, None] + variance[..., None, :])
