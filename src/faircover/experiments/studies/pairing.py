"""Whether two models' coverage gaps differ. They share their test rows, which cancels noise."""

from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from faircover.core.rates.bounds import Array

MOST_GROUPS = 40  # the work grows with their fourth power


def gap_change(
    covered: Array, reference: Array, groups: NDArray[Any], confidence: float
) -> dict[str, Any] | None:
    """The coverage gap of one model less that of another, with a normal-theory interval.

    ``covered`` and ``reference`` hold how often each row was covered; the trainings and the
    thresholds are taken as given. None for one group, for too many, or if a group has one row.

    A gap is the largest difference over ordered pairs of groups, and a bootstrap fails where two
    pairs tie, as they do at a gap of 0. So each pair of one model is set against each of the other.
    """
    both = np.stack([covered, reference])
    parts = [both[:, groups == code] for code in np.unique(groups)]
    if not 2 <= len(parts) <= MOST_GROUPS or min(part.shape[1] for part in parts) < 2:
        return None
    signs = np.array([a - b for a, b in permutations(np.eye(len(parts)), 2)])
    own, other = (signs @ np.array([part.mean(axis=1) for part in parts])).T
    covariances = np.array([np.cov(part) / part.shape[1] for part in parts])
    variances = (
        np.add.outer(abs(signs) @ covariances[:, 0, 0], abs(signs) @ covariances[:, 1, 1])
        - 2 * (signs * covariances[:, 0, 1]) @ signs.T
    )
    changes = np.subtract.outer(own, other)
    margins = -ndtri((1 - confidence) / 2 / len(signs)) * np.sqrt(variances.clip(min=0))
    low, high = (changes - margins).min(axis=1).max(), (changes + margins).max(axis=0).min()
    return {"change": float(own.max() - other.max()), "interval": [float(low), float(high)]}
