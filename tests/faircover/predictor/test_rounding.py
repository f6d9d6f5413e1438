"""The last digit of a probability changes no set, or the summary says that it can."""

import numpy as np
import pandas as pd
import pytest
import torch
from simulated import covered, draw, fewest, warning_codes

from faircover import ConformalPredictor, InputError, audit

ROUNDINGS = {
    "15 digits": lambda p: np.vectorize(lambda value: float(f"{value:.15g}"))(p),
    "float32": lambda p: p.astype(np.float32),
    "6 decimals": lambda p: p.round(6),
    "4 decimals": lambda p: p.round(4),
    "exact": lambda p: p,
}


def votes(rows, seed):
    probabilities, labels, _ = draw(rows, classes=3, seed=seed, minority=0)
    return np.random.default_rng(seed).multinomial(7, probabilities) / 7, labels


@pytest.mark.parametrize("first", ROUNDINGS)
@pytest.mark.parametrize("score", ["lac", "aps:randomized=false"])
def test_tied_votes_keep_their_sets_through_any_harmless_rounding(first, score):
    (old, labels), (new, truth) = votes(3000, 0), votes(3000, 1)
    with warning_codes():
        predictor = ConformalPredictor(0.2, score).calibrate(ROUNDINGS[first](old), labels)
    predictor = ConformalPredictor.from_dict(predictor.to_dict())
    expected = predictor.predict(ROUNDINGS[first](new))
    assert covered(expected, truth).sum() >= fewest(3000, 0.78)
    for rounding in ROUNDINGS.values():
        assert (predictor.predict(rounding(new)) == expected).all()


def test_tied_logits_keep_their_sets_in_any_column_order():
    rng = np.random.default_rng(0)
    logits = pd.DataFrame(rng.integers(4, size=(4000, 5)) * 0.7, columns=list("abcde"))
    labels = logits.columns[(logits.to_numpy() + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    with warning_codes():
        predictor = ConformalPredictor(score="lac", logits=True).calibrate(logits, labels)
    expected = predictor.predict(logits)
    for other in (logits[list("dbeac")], logits + 1e-7 * rng.random(logits.shape), logits + 3.1):
        assert (predictor.predict(other) == expected).all()


def test_distinct_scores_are_left_as_they_are():
    p, y, _ = draw(3000)
    predictor = ConformalPredictor(score="lac").calibrate(p, y)
    assert predictor.schema_.tied_values is None


def test_the_summary_says_when_sets_are_random_and_how_to_fix_them():
    p, y, _ = draw(1000)
    without = ConformalPredictor().calibrate(p, y).summary()
    assert "last digit" in without.randomisation
    assert "ids" in str(without)
    with_ids = ConformalPredictor().calibrate(p, y, ids=np.arange(1000))
    p = draw(1000, seed=1)[0]
    moved = p * (1 + 1e-7 * np.arange(4))
    assert (
        with_ids.predict(moved, ids=np.arange(1000)) == with_ids.predict(p, ids=np.arange(1000))
    ).all()
    assert ConformalPredictor(score="lac").calibrate(p, y).summary().randomisation is None


def test_a_sum_just_over_one_is_rounding():
    p, y, _ = draw(100, classes=2)
    predictor = ConformalPredictor(score="lac").calibrate(p, y)
    assert predictor.predict([[1.00001, 0.00001]]).tolist() == [[True, False]]


@pytest.mark.parametrize("one_score", [False, True])
def test_percentages_are_named_as_such(one_score):
    p, y, _ = draw(100, classes=2)
    with pytest.raises(InputError, match="percent") as caught:
        ConformalPredictor().calibrate(100 * (p[:, 1] if one_score else p), y)
    assert "logits" not in str(caught.value)


def test_bfloat16_serves_for_labels_groups_and_ids():
    p, y, g = draw(200)
    labels, groups, ids = (
        torch.tensor(values).to(torch.bfloat16) for values in (y, g == "b", np.arange(200))
    )
    predictor = ConformalPredictor(strategy="per_group")
    sets = predictor.calibrate(p, labels, groups, ids=ids).predict(p, groups, ids=ids)
    predictor.calibrate(p, y, (g == "b") * 1, ids=np.arange(200))
    assert (predictor.predict(p, (g == "b") * 1, ids=np.arange(200)) == sets).all()
    assert audit(sets, labels, groups).to_dict() == audit(sets, y, (g == "b") * 1).to_dict()
