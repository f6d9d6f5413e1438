"""Habits from other tools, and slips that used to give a wrong answer without a word."""

import numpy as np
import pytest
from simulated import draw, warning_codes

from faircover import (
    ConformalPredictor,
    Difference,
    FairnessMetric,
    InputError,
    PluginError,
    audit,
    resolve,
)

P, Y, G = draw(3000)
PARITY = "demographic_parity"


@pytest.mark.parametrize("marker", [".", "NULL", "#N/A", "n/a", "NaN", "?", "<NA>", "NA"])
@pytest.mark.parametrize("call", ["audit", "calibrate"])
def test_a_mark_of_a_missing_group_is_not_a_group_in_silence(marker, call):
    groups = np.where(np.arange(3000) % 9, np.where(G == "a", "male", "female"), marker)
    with warning_codes() as codes:
        try:
            if call == "audit":
                audit(P > 0.1, Y, groups, PARITY)
            else:
                ConformalPredictor(strategy="per_group").calibrate(P, Y, groups)
        except InputError as error:
            codes.append("missing_marker" * ("missing" in str(error)))
    assert "missing_marker" in codes


def test_a_country_code_is_no_missing_value():
    groups = np.array(["NA", "ZA", "BW"])[np.arange(3000) % 3]
    assert list(audit(P > 0.1, Y, groups).groups) == ["BW", "NA", "ZA"]


@pytest.mark.parametrize("marker", [".", "NULL", "#N/A"])
def test_a_mark_of_a_missing_label_is_no_class(marker):
    labels = np.where(np.arange(3000) % 9, Y.astype(str), marker)
    with pytest.raises(InputError, match="row 0"):
        ConformalPredictor().calibrate(P, labels)


def test_a_confidence_level_given_as_alpha_is_warned_of():
    with warning_codes() as codes:
        summary = ConformalPredictor(0.9).calibrate(P, Y).summary()
    assert codes == summary.warning_codes == ["alpha_above_half"]
    assert "alpha=0.1" in summary.warnings[0]


def test_empty_sets_are_counted_by_group_and_their_remedy_is_named():
    rng = np.random.default_rng(0)
    unsure = 0.7 * np.eye(4)[Y] + 0.3 * rng.dirichlet([5] * 4, 3000)
    sure = np.where((G == "a")[:, None], 0.97 * np.eye(4)[Y] + 0.03 * unsure, unsure)
    for score, warned in (("aps", True), ("aps:nonempty=true", False)):
        with warning_codes():
            predictor = ConformalPredictor(score=score).calibrate(sure[:1000], Y[:1000])
        report = predictor.audit(sure[1000:], Y[1000:], G[1000:])
        empty = ~predictor.predict(sure[1000:]).any(axis=1)
        assert report.groups["a"]["empty_share"] == pytest.approx(empty[G[1000:] == "a"].mean())
        assert ("empty_sets" in report.warning_codes) == warned
        assert ("nonempty=true" in str(report)) or not warned


def test_the_sets_of_mapie_have_a_third_axis():
    sets = P > 0.1
    assert audit(sets[:, :, None], Y, G).to_dict() == audit(sets, Y, G).to_dict()
    with pytest.raises(InputError, match="shape"):
        audit(np.stack([sets, sets], axis=2), Y, G)


def test_a_setting_changed_after_calibration_is_not_saved():
    predictor = ConformalPredictor(0.1).calibrate(P, Y)
    saved, sets = predictor.to_dict(), predictor.predict(P)
    predictor.alpha, predictor.seed, predictor.score = 0.01, 5, resolve("score", "lac")
    assert predictor.to_dict() == saved
    assert (predictor.predict(P) == sets).all()
    assert predictor.calibrate(P, Y).summary().alpha == 0.01


class Ratio(Difference):
    def spread(self, low, high):
        return 1 - low / np.maximum(high, 1e-300)


class Doubled(Difference):
    def rates(self, counts):
        return 2 * super().rates(counts)


class Mine(FairnessMetric):
    def cells(self, labels, label):
        return {"all rows": labels >= 0}


def test_half_an_override_gives_valid_bounds_or_an_error():
    rng, metric = np.random.default_rng(0), Mine()
    sets = np.column_stack([Y >= 0, rng.random(3000) < np.where(G == "a", 0.1, 0.05)])
    metric.contrast = Ratio()
    (entry,) = audit(sets, Y % 2, G, metric, 0.2, positive_labels=[1]).metrics.values()
    assert entry["interval"][0] <= entry["gap"] <= entry["interval"][1]
    assert entry["verdict"] != "pass"
    metric.contrast = Doubled()
    with pytest.raises(PluginError, match="rate_bounds"):
        audit(sets, Y % 2, G, metric, 0.2)
