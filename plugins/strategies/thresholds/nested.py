"""The conformal choice among rules whose sets grow."""

import math

import numpy as np
import torch

from faircover.core.rates.bounds import Array
from faircover.plugin_api import conformal_threshold


def conformal_step(last_miss: Array, steps: int, alpha: float) -> int:
    """The first of ``steps`` rules that keeps coverage, or ``steps`` if only full sets do.

    ``last_miss`` holds, for each row, the last rule whose set lacks its true label, and -1 if none
    does. That is a score like any other, so the rules must not depend on these rows.
    """
    threshold = conformal_threshold(torch.from_numpy(last_miss + 1.0), alpha)
    return steps if threshold == math.inf else int(threshold)


def last_miss(thresholds: Array, groups: Array, labels: Array, true_scores: Array) -> Array:
    """For rules ``(steps, groups, classes)``, as ``conformal_step`` takes it."""
    lowest_ahead = np.minimum.accumulate(thresholds[::-1])[::-1]
    # The lowest threshold ahead only rises, so the rules that miss a row come first.
    low, high = np.full(len(labels), -1), np.full(len(labels), len(thresholds))
    while (open_ := high - low > 1).any():
        middle = np.minimum((low + high) // 2, len(thresholds) - 1)
        missed = true_scores > lowest_ahead[middle, groups, labels]
        low, high = np.where(open_ & missed, middle, low), np.where(open_ & ~missed, middle, high)
    return low
