"""A certified strategy: it learns a score on some rows, and has the rest certify it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from faircover.plugin_api import Certifying, Goal, Promise, Rows, Score, in_fixed_order

POWERS = (0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)


def tempered(probabilities: Tensor, power: float) -> Tensor:
    return (power * probabilities.double().clamp(min=1e-12).log()).softmax(dim=1)


@dataclass
class TemperedScore(Score):
    score: Score
    power: float

    def __post_init__(self) -> None:
        # Otherwise the groups would be hidden from the score inside.
        self.groups_at_prediction = self.score.groups_at_prediction

    def __call__(self, rows: Rows) -> Tensor:
        return self.score(replace(rows, probabilities=tempered(rows.probabilities, self.power)))


@dataclass(kw_only=True)
class Tempered(Certifying):
    """The promise of ``certified``, after undoing the model's overconfidence."""

    def fit(self, rows: Rows, score: Score, goal: Goal) -> Promise:
        learning, rest = in_fixed_order(rows).split(0.1)

        def loss(power: float) -> float:
            chances = tempered(learning.probabilities, power).log()
            return float(torch.nn.functional.nll_loss(chances, learning.labels, reduction="sum"))

        self.power_ = min(POWERS, key=loss)
        return super().fit(rest, TemperedScore(score, self.power_), goal)

    def predict(self, rows: Rows, score: Score) -> Tensor:
        return super().predict(rows, TemperedScore(score, self.power_))
