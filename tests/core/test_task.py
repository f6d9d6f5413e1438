"""A task that core knows nothing of goes through the built-in strategies, and is saved."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from faircover import ConformalPredictor, Groups, InputError, PluginError, Rows, Score, Strategy
from faircover.core.data.task import Task
from faircover.core.errors import require
from faircover.core.interfaces.promise import Claim, Promise
from faircover.core.registry import registry
from faircover.tally import Tally


@dataclass(frozen=True)
class Numeric(Task):
    """A score's table holds each row's centre, and a set is its lower and upper end."""

    no_label = math.nan
    set_dtype = torch.float64

    def check_predictions(self, predictions):
        require(predictions.shape[1] == 1, "predictions must be one column")

    def read_labels(self, labels):
        return torch.as_tensor(labels, dtype=torch.float64)

    def score_shape(self, predictions):
        return len(predictions), 1

    def set_shape(self, predictions):
        return len(predictions), 2

    def true_scores(self, table, labels):
        return (labels - table[:, 0]).abs()

    def sets(self, table, thresholds):
        return torch.cat([table - thresholds, table + thresholds], dim=1)

    def covers(self, sets, labels):
        return (sets[:, 0] <= labels) & (labels <= sets[:, 1])

    def sizes(self, sets):
        return sets[:, 1] - sets[:, 0]


class Residual(Score):
    task_type = Numeric

    def __call__(self, rows):
        return rows.probabilities


TASK = Numeric()


def draw(count, seed):
    """The errors of the second group are three times as wide."""
    random = np.random.default_rng(seed)
    centres, wide = 50 * random.normal(size=(count, 1)), random.integers(2, size=count)
    labels = TASK.read_labels(centres[:, 0] + (1 + 2 * wide) * random.normal(size=count))
    groups = Groups.from_values(wide)
    return Rows(torch.from_numpy(centres), (), 0, labels, groups, known_task=TASK)


def calibrated(strategy, rows):
    predictor = ConformalPredictor(0.1, Residual(), strategy)
    predictor.calibrate_rows(rows)
    return predictor


def by_group(values, rows):
    return [float(values[rows.groups.codes == group].double().mean()) for group in (0, 1)]


def test_one_threshold_covers_on_average_and_one_a_group_covers_each():
    rows, new = draw(20_000, 0), draw(20_000, 1)
    sets = calibrated("marginal", rows).predict_rows(new)
    narrow, wide = by_group(TASK.covers(sets, new.labels), new)
    assert (narrow + wide) / 2 == pytest.approx(0.9, abs=0.01)
    assert wide < 0.85
    sets = calibrated("per_group", rows).predict_rows(new)
    assert by_group(TASK.covers(sets, new.labels), new) == pytest.approx([0.9, 0.9], abs=0.015)
    assert by_group(TASK.sizes(sets), new) == pytest.approx([3.29, 9.87], rel=0.04)


def test_too_few_rows_give_the_whole_line_and_no_rows_no_set():
    predictor, new = calibrated("marginal", draw(8, 0)), draw(5, 1)
    assert predictor.summary().warning_codes == ["few_rows"]
    sets = predictor.predict_rows(new)
    assert TASK.sizes(sets).isinf().all()
    assert not TASK.covers(sets, replace(new, known_labels=None).with_labels().labels).any()
    assert predictor.predict_rows(new.take(slice(0))).shape == (0, 2)


def test_the_task_is_saved_with_its_score(monkeypatch):
    monkeypatch.setattr(registry, "_scripted", {})
    registry.add("score", "residual", Residual)
    predictor, new = calibrated("per_group", draw(200, 0)), draw(20, 1)
    loaded = ConformalPredictor.from_dict(predictor.to_dict())
    assert loaded.schema_.task == TASK
    assert loaded.predict_rows(new).equal(predictor.predict_rows(new))


def test_a_score_or_sets_of_another_task_are_refused():
    class Marks(Strategy):
        claim = Claim()

        def fit(self, rows, score, goal):
            return Promise()

        def predict(self, rows, score):
            return rows.probabilities > 0

    rows = draw(50, 0)
    with pytest.raises(InputError, match="LAC is for Classification"):
        ConformalPredictor(score="lac").calibrate_rows(rows)
    with pytest.raises(PluginError, match=r"float64 of shape \(50, 2\)"):
        calibrated(Marks(), rows).predict_rows(rows)


def test_a_tally_counts_coverage_and_size_by_the_task():
    sets = torch.tensor([[0, 1.5], [0, 1], [2, 6], [0, 1]], dtype=torch.float64)
    labels, groups = torch.tensor([1, 2, 3, math.nan]), torch.tensor([0, 0, 1, 1])
    tally = Tally.count(sets, labels, groups, 2, task=TASK)
    assert (tally.coverage().hits.tolist(), tally.coverage().rows.tolist()) == ([1, 1], [2, 1])
    assert tally.sizes().hits.tolist() == [2.5, 5]
