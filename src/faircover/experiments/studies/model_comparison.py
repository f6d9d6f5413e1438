"""Whether one model's gap is lower than another's: that of coverage, or the one it targets."""

import math
from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import ttest_ind_from_stats

from faircover.core.rates.bounds import Array
from faircover.core.warnings import WarningText, warning_fields, warnings_in
from faircover.experiments.studies.grid import StudyModel
from faircover.experiments.studies.slices import Result

MOST_GROUPS = 40  # the work grows with their fourth power
LOWER, NOT_LOWER, NOISE, CONSTANT = "lower", "not lower", "within noise", "no better than majority"
_LEAST_FALL = 0.1  # of the plain model's gap
_LEVEL = 0.05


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
    first, other = (signs @ np.array([part.mean(axis=1) for part in parts])).T
    covariances = np.array([np.cov(part) / part.shape[1] for part in parts])
    variances = (
        np.add.outer(abs(signs) @ covariances[:, 0, 0], abs(signs) @ covariances[:, 1, 1])
        - 2 * (signs * covariances[:, 0, 1]) @ signs.T
    )
    changes = np.subtract.outer(first, other)
    margins = -ndtri((1 - confidence) / 2 / len(signs)) * np.sqrt(variances.clip(min=0))
    low, high = (changes - margins).min(axis=1).max(), (changes + margins).max(axis=0).min()
    return {"change": float(first.max() - other.max()), "interval": [float(low), float(high)]}


def judge_targets(results: Sequence[Result], models: Sequence[StudyModel]) -> None:
    """Give each of one data set's results its ``target_gap``, and a warning if it is not lower.

    The reference is a model without a target: the first of its own class, or else the first with
    the same swept options, or else the first.
    """
    backends = {model.title: model.backend for model in models}
    plain = [result for result in results if backends[result["model"]].target_gap is None]
    for result in results:
        backend = backends[result["model"]]
        controls = [other for other in plain if type(backends[other["model"]]) is type(backend)]
        controls += [other for other in plain if other["model_options"] == result["model_options"]]
        key, reference = backend.target_gap, next(iter(controls + plain), None)
        found = result["target_gap"] = reference and key and _compared(result, reference, key)
        if found and found["verdict"] in (NOT_LOWER, NOISE):
            noise = ", which is within the noise between seeds" * (found["verdict"] == NOISE)
            text = (
                f"this fair model is not shown to lower the top label's {found['gap']}, which it "
                f"targets: {found['value']:.3f} against {found['reference']:.3f} for "
                f"{found['against']}{noise}"
            )
            warning = WarningText("target_gap_not_lower", text)
            result.update(warning_fields([*warnings_in(result), warning]))


def _compared(result: Result, reference: Result, key: str) -> dict[str, Any] | None:
    fair, plain = result["point"], reference["point"]
    if fair[key] is None or plain[key] is None:
        return None
    verdict, seeds = LOWER, result["seeds"]
    if fair[key] >= (1 - _LEAST_FALL) * plain[key]:
        verdict = NOT_LOWER
    elif "constant_model" in result["warning_codes"]:
        verdict = CONSTANT
    elif seeds > 1 and math.hypot(fair[f"{key}_sd"], plain[f"{key}_sd"]):
        figures = [side[name] for side in (fair, plain) for name in (key, f"{key}_sd")]
        test = ttest_ind_from_stats(
            figures[0], figures[1], seeds, figures[2], figures[3], seeds, False, "less"
        )
        verdict = LOWER if test.pvalue < _LEVEL else NOISE
    return {
        "gap": key,
        "against": reference["model"],
        "value": fair[key],
        "reference": plain[key],
        "verdict": verdict,
    }
