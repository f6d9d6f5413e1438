"""What the conformance checks cannot know: that each plugin computes what it says."""

import pytest
import torch

from faircover import (
    ConformalPredictor,
    Rows,
    Score,
    Split,
    TrainingData,
    TrainingSettings,
    audit,
    resolve,
)


def test_margin():
    rows = Rows(torch.tensor([[0.5, 0.3, 0.2]]), ("a", "b", "c"))
    assert resolve("score", "margin")(rows)[0].tolist() == pytest.approx([-0.2, 0.2, 0.3])


def test_qualified_opportunity_leaves_out_lower_classes():
    sets = [[0, 1, 0], [0, 0, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1]]
    report = audit(sets, [1, 0, 2, 1, 2], list("aaabb"), "qualified_opportunity", positive_labels=1)
    assert report.metrics["qualified_opportunity"]["gap"] == 0.5


def test_worst_group_covers_the_town_that_a_pooled_threshold_fails():
    data = resolve("dataset", "two_towns").load()
    split = Split.random(data.labels)
    training = TrainingData.from_split(data, split)
    probabilities = resolve("backend", "sgc").fit_predict(training, TrainingSettings())
    assert (probabilities.argmax(dim=1) == data.labels).double().mean() > 0.6

    def rows(nodes):
        return probabilities[nodes], data.labels[nodes], data.groups.take(nodes)

    def coverage_in_the_south(strategy):
        calibration, test = split.pool.chunk(2)
        predictor = ConformalPredictor(0.1, "margin", strategy).calibrate(*rows(calibration))
        return predictor.audit(*rows(test)).groups["south"]["coverage"]

    assert coverage_in_the_south("marginal") < 0.85 < coverage_in_the_south("worst_group")


def test_tempered_hands_the_groups_to_a_score_that_reads_them():
    class ByGroup(Score):
        groups_at_prediction = True

        def __call__(self, rows):
            return 0.01 * rows.groups.codes[:, None] - rows.probabilities

    generator = torch.Generator().manual_seed(0)
    p, groups = torch.randn(3000, 3, generator=generator).softmax(dim=1), torch.arange(3000) % 2
    predictor = ConformalPredictor(0.1, ByGroup(), "tempered", "demographic_parity", 0.2)
    predictor.calibrate(p, p.multinomial(1, generator=generator), groups)
    assert 1 < predictor.predict(p, groups).sum(dim=1).double().mean() < 2.8
