"""The split conformal threshold (Vovk, Gammerman and Shafer 2005)."""

import math
from fractions import Fraction

import numpy as np
from torch import Tensor

from faircover.core.warnings import WarningText
from faircover.core.wording import FEWEST_SHOWN


def conformal_rank(rows: int, alpha: float) -> int:
    """Which of ``rows`` sorted scores, counting from 1, is the threshold.

    >>> conformal_rank(99, alpha=0.45)
    55
    """
    # Exact arithmetic: in floats, 100 * (1 - 0.45) rounds up to 56.
    return math.ceil((rows + 1) * (1 - Fraction(str(alpha))))


def rows_needed(alpha: float) -> int:
    """The fewest calibration rows that give a finite threshold."""
    return math.ceil(1 / Fraction(str(alpha))) - 1


def conformal_threshold(scores: Tensor, alpha: float) -> float:
    """The threshold that covers a new score with probability at least ``1 - alpha``.

    ``scores`` holds the true labels' scores, ``(rows,)``. Too few rows give infinity.

    >>> import torch
    >>> conformal_threshold(torch.arange(1.0, 20.0), alpha=0.1)
    18.0
    """
    rank = conformal_rank(len(scores), alpha)
    if rank > len(scores):
        return math.inf
    if scores.is_cpu:
        return float(np.partition(scores.detach().numpy(), rank - 1)[rank - 1])
    return float(scores.kthvalue(rank).values)


def threshold_warnings(
    scores: Tensor, threshold: float, alpha: float, whose: str = "calibration"
) -> list[str]:
    """Why a conformal threshold gives larger sets than expected: too few rows, or ties."""
    rows, rank = len(scores), conformal_rank(len(scores), alpha)
    if rank > rows:
        # The count of a small group's rows in one class would give their labels away.
        count = rows if rows >= FEWEST_SHOWN else f"fewer than {FEWEST_SHOWN}"
        return [
            WarningText(
                "few_rows",
                f"{whose} has {count} rows, and alpha={alpha} needs {rows_needed(alpha)}: "
                "its threshold is infinite, which gives full sets",
            )
        ]
    if rows < FEWEST_SHOWN:
        return []
    covered = int((scores <= threshold).sum())
    # Labels that score minus infinity are in every set by design, and finer input changes nothing.
    if threshold > -math.inf and covered - rank > max(2.0, rows * alpha / 5):
        return [
            WarningText(
                "tied_scores",
                f"{whose} has many scores tied at the threshold, which lifts coverage to about "
                f"{covered / rows:.1%}. Pass logits or unrounded probabilities, or use a "
                "randomised score with row ids",
            )
        ]
    return []
