"""Coverage in overlapping groups: one group for each value of each sensitive column."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from faircover.core.rates.bounds import Array
from faircover.core.threshold import rows_needed
from faircover.core.warnings import first_few
from faircover.core.wording import listed
from faircover.plugin_api import (
    Claim,
    Goal,
    Grouping,
    Promise,
    Rows,
    Score,
    Strategy,
    ThresholdTable,
    WarningText,
    require,
)
from faircover.plugins.strategies.overlapping.pinball import PinballRegression
from faircover.plugins.strategies.thresholds import thresholds_within

MAX_COMBINATIONS = 4096
# Stand-ins for infinite scores. The promise needs them fixed, not taken from the rows.
_LOWEST, _HIGHEST = -1.0, 1e6
_NAMES_SHOWN = 5


class Overlapping(Strategy):
    """Keeps a threshold for each combination of known values, seen together or not."""

    groups_at_prediction = True
    thresholds_: Tensor

    @abstractmethod
    def thresholds(self, regression: PinballRegression, members: Array) -> Array:
        """A threshold for each row of ``members``, which lists a new row's groups."""

    @abstractmethod
    def too_small(self, group: str, rows: int, alpha: float) -> str | None:
        """A warning, if this method cannot serve a group of so few rows."""

    def fit(self, rows: Rows, score: Score, goal: Goal) -> Promise:
        grouping = rows.groups.grouping
        shape = [len(values) for values in grouping.values]
        require(
            math.prod(shape) <= MAX_COMBINATIONS,
            f"the values of {', '.join(grouping.columns)} make {math.prod(shape):,} combinations, "
            f"and the limit is {MAX_COMBINATIONS:,}. Use fewer columns, or coarser ones",
        )
        offsets = np.cumsum([0, *shape[:-1]])
        members = rows.groups.memberships.cpu().numpy() + offsets
        scores = score.true_label(rows).nan_to_num(neginf=_LOWEST, posinf=_HIGHEST).cpu().numpy()
        regression = PinballRegression.of(scores, members, sum(shape), goal.alpha)
        combinations = list(np.ndindex(*shape))
        thresholds = self.thresholds(regression, offsets + np.array(combinations))
        thresholds[thresholds >= _HIGHEST] = math.inf
        self.thresholds_ = torch.from_numpy(thresholds).view(shape)

        by_name = dict(zip(map(grouping.name_of, combinations), thresholds.tolist(), strict=True))
        counts = np.bincount(members.ravel(), minlength=sum(shape)).tolist()
        sizes = dict(zip(_value_names(grouping), counts, strict=True))
        small = [self.too_small(name, count, goal.alpha) for name, count in sizes.items()]
        warnings = first_few(
            [WarningText("few_rows", text) for text in small if text], _NAMES_SHOWN
        )
        full = [repr(name) for name, threshold in by_name.items() if threshold == math.inf]
        if full:
            warnings.append(
                WarningText(
                    "few_rows", f"too few rows give full sets to {listed(full, _NAMES_SHOWN)}"
                )
            )
        cells = tuple((members - offsets).T)
        covered = int((scores <= thresholds.reshape(shape)[cells]).sum())
        excess = covered - (1 - goal.alpha) * len(rows)
        if not full and excess > len(rows) * goal.alpha / 5 and excess > 3.0 * regression.rank:
            warnings.append(
                WarningText(
                    "tied_scores",
                    "many scores are tied at a threshold, which lifts coverage to about "
                    f"{covered / len(rows):.1%}. Pass logits or unrounded probabilities, or use a "
                    "randomised score with row ids",
                )
            )
        details = {"thresholds": by_name, "overlapping_groups": sizes}
        return Promise(f"The columns are {', '.join(grouping.columns)}.", warnings, details)

    def predict(self, rows: Rows, score: Score) -> Tensor:
        memberships = rows.groups.memberships
        thresholds = self.thresholds_.to(memberships.device)[memberships.unbind(dim=1)]
        return score.below(rows, thresholds[:, None])

    def threshold_table(self, grouping: Grouping | None) -> ThresholdTable:
        return ThresholdTable(
            {key: self.thresholds_[key] for key in np.ndindex(*self.thresholds_.shape)}
        )


class Conditional(Overlapping):
    """Coverage in each group, at any number of rows (Gibbs, Cherian and Candès 2023).

    With one sensitive column it equals ``per_group``.
    """

    claim = Claim("attribute")

    def thresholds(self, regression: PinballRegression, members: Array) -> Array:
        if members.shape[1] > 1:
            return np.array([regression.conformal_threshold(member) for member in members])
        # Groups that do not overlap share no coefficient, so each fit is a conformal quantile.
        scores = torch.from_numpy(regression.scores.repeat(regression.repeats))
        groups = torch.from_numpy(regression.members[:, 0].repeat(regression.repeats))
        return thresholds_within(scores, groups, [""] * len(members), regression.alpha)[0].numpy()

    def too_small(self, group: str, rows: int, alpha: float) -> str | None:
        if rows >= rows_needed(alpha):
            return None
        return f"the group {group!r} has {rows} rows, and alpha={alpha} needs {rows_needed(alpha)}"


class BatchGCP(Overlapping):
    """The fitted quantile regression itself (Jung, Noarov, Ramalingam and Roth 2023).

    It makes no allowance for the new row, so small groups are covered too seldom.
    """

    claim = Claim("attribute", asymptotic=True)

    def thresholds(self, regression: PinballRegression, members: Array) -> Array:
        return np.array([regression.fitted_threshold(member) for member in members])

    def too_small(self, group: str, rows: int, alpha: float) -> str | None:
        # The shortfall is about 1 / rows: speak up once that passes a fifth of alpha.
        if rows >= 5 / alpha:
            return None
        return (
            f"the group {group!r} has {rows} rows, and batch_gcp promises no coverage to one so "
            "small. The strategy conditional does"
        )


def _value_names(grouping: Grouping) -> list[str]:
    pairs = zip(grouping.columns, grouping.values, strict=True)
    return [f"{column}={value}" for column, values in pairs for value in values]
