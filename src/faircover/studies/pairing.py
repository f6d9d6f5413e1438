"""Whether two models' coverage gaps differ. They share their test rows, which cancels noise."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faircover.core.bounds import Array

DRAWS = 4000


def gap_change(
    covered: Array, reference: Array, groups: NDArray[np.int64], confidence: float
) -> dict[str, Any] | None:
    """The coverage gap of one model less that of another, with an approximate interval.

    ``covered`` and ``reference`` hold how often each row was covered. Each group's two means are
    redrawn from their joint normal law, as a bootstrap over rows would. The trainings are taken
    as given. None if there is one group only, or a group of one row.
    """
    pairs = np.stack([covered, reference], axis=1)
    parts = [pairs[groups == code] for code in np.unique(groups)]
    if len(parts) < 2 or min(map(len, parts)) < 2:
        return None
    means = np.array([part.mean(axis=0) for part in parts])
    generator = np.random.default_rng(0)
    draws = [
        generator.multivariate_normal(mean, np.cov(part.T) / len(part), DRAWS)
        for mean, part in zip(means, parts, strict=True)
    ]
    observed, redrawn = np.ptp(means, axis=0), np.ptp(draws, axis=0)
    tail = (1 - confidence) / 2
    return {
        "change": float(observed[0] - observed[1]),
        "interval": np.quantile(redrawn[:, 0] - redrawn[:, 1], [tail, 1 - tail]).tolist(),
    }
