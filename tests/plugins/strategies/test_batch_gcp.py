import numpy as np
import pytest
from scipy.stats import binom
from sklearn.linear_model import QuantileRegressor

from faircover import ConformalPredictor, FaircoverWarning


def draw(rows, seed):
    """Two classes, of which the first is always true. Its ``lac`` score depends on the groups."""
    random = np.random.default_rng(seed)
    values = (random.random((rows, 3)) < [0.5, 0.3, 0.2]).astype(int)
    scores = random.beta(1 + 2 * values[:, 0] + 3 * values[:, 1] * values[:, 2], 4)
    return np.stack([1 - scores, scores], axis=1), np.zeros(rows, int), values


def calibrated(*rows):
    return ConformalPredictor(score="lac", strategy="batch_gcp").calibrate(*rows)


def test_thresholds_minimise_the_pinball_loss():
    probabilities, labels, values = draw(700, seed=0)
    scores = 1 - probabilities[:, 0]
    ours = calibrated(probabilities, labels, values).strategy_.thresholds_.numpy()[tuple(values.T)]
    theirs = QuantileRegressor(quantile=0.9, alpha=0).fit(values, scores).predict(values)

    def loss(fit):
        return np.maximum(0.9 * (scores - fit), 0.1 * (fit - scores)).sum()

    assert loss(ours) == pytest.approx(loss(theirs), rel=1e-8)


def test_each_group_is_covered_when_rows_are_many():
    rows = 20_000
    predictor = calibrated(*draw(rows, seed=1))
    probabilities, _, values = draw(rows, seed=2)
    covered = predictor.predict(probabilities, values)[:, 0]
    for members in np.hstack([values, 1 - values]).T.astype(bool):
        count = members.sum()
        # Calibration and test rows each add a binomial error.
        assert abs(covered[members].sum() - 0.9 * count) <= 4 * np.sqrt(2) * binom.std(count, 0.9)


def test_a_small_group_is_warned_about():
    probabilities, labels, _ = draw(400, seed=3)
    with pytest.warns(
        FaircoverWarning, match="'group=rare' has 12 rows.*promises no coverage.*conditional"
    ):
        predictor = calibrated(probabilities, labels, ["rare"] * 12 + ["common"] * 388)
    assert "A small group can get less" in predictor.summary().to_dict()["promise"]
