"""Probabilities that the rows show to be misread are refused, and correct ones hardly ever."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit, softmax
from simulated import draw, scores, warning_codes

from faircover import ConformalPredictor, InputError, Rows, audit, compare
from faircover.inputs.misreading import (
    check_calibration,
    check_log_odds,
    check_logits,
    check_unnamed,
    profiled,
)
from faircover.inputs.schema import Columns

P, Y, G = draw(3000)
SCORE, OUTCOME, SEX = scores(3000)
TRIALS = 3000


def refusals(check, cases):
    refused = 0
    for case in cases:
        try:
            check(*case)
        except InputError:
            refused += 1
    return refused


def weak_rows(seed, classes=None):
    """From a model that may be useless, overconfident, tied or blind to a rare class."""
    rng = np.random.default_rng(seed)
    classes, count = classes or rng.choice([2, 3, 8]), rng.choice([60, 300])
    logits = rng.standard_normal((count, classes)) + 2 * rng.standard_normal(classes)
    labels = (rng.choice([0, 0.3, 2]) * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    table = softmax(rng.choice([0.3, 1, 6]) * logits.round(rng.choice([0, 9])), axis=1)
    names = tuple(map(str, range(classes)))
    return Rows(torch.from_numpy(table), names, known_labels=torch.from_numpy(labels))


def test_labels_read_as_positions_are_refused():
    some = Y < 2
    with pytest.raises(InputError, match="labels do not fit the columns"):
        ConformalPredictor().calibrate(P[some], Y[some] + 1)
    p, y, g = draw(3000, classes=12)
    in_text_order = sorted(range(12), key=str)
    with pytest.raises(InputError, match="classes="):
        ConformalPredictor().calibrate(p[:, in_text_order], y.astype(str))
    with pytest.raises(InputError, match="labels do not fit the columns"):
        compare(p[:, [1, 0, *range(2, 12)]], y, g, "demographic_parity")
    ConformalPredictor(classes=in_text_order).calibrate(p[:, in_text_order], y.astype(str))


@pytest.mark.parametrize("seed", range(10))
def test_a_score_of_the_other_class_is_refused_even_in_ten_steps(seed):
    score, labels, _ = scores(40_000, seed)
    steps = (np.floor(10 * score) + 0.5) / 10
    with warning_codes():
        ConformalPredictor().calibrate(steps, labels)
        ConformalPredictor(positive_class=0).calibrate(1 - steps, labels)
    with pytest.raises(InputError, match="positive_class="):
        ConformalPredictor().calibrate(1 - steps, labels)


def test_columns_in_the_right_order_are_hardly_ever_refused():
    def check(rows):
        check_calibration(rows, Columns(), logits=False, named=False)

    assert refusals(check, ([weak_rows(seed)] for seed in range(TRIALS))) <= TRIALS / 1000


def test_an_array_in_the_right_order_is_hardly_ever_refused():
    def case(seed):
        rows = weak_rows(seed)
        columns = Columns(rows.classes, tuple(range(len(rows.classes))))
        old, new = (rows.take(torch.randint(len(rows), [n], generator=draws)) for n in (200, 50))
        return new.probabilities, profiled(columns, old, False), rows.classes, False

    draws = torch.Generator().manual_seed(0)
    assert refusals(check_unnamed, map(case, range(TRIALS))) <= TRIALS / 1000


@pytest.mark.parametrize(
    "table", [P, P.round(2), SCORE, SCORE / 4], ids=["all", "rounded", "one", "rare"]
)
def test_probabilities_given_as_logits_are_refused(table):
    labels = Y if table.ndim == 2 else np.random.default_rng(0).random(3000) < table
    with pytest.raises(InputError, match="Leave out logits=True"):
        ConformalPredictor(logits=True).calibrate(table, labels)
    logits = np.log(P) if table.ndim == 2 else logit(table)
    predictor = ConformalPredictor(logits=True).calibrate(logits, labels)
    predictor = ConformalPredictor.from_dict(predictor.to_dict())
    for call in (predictor.predict, predictor.serve):
        with pytest.raises(InputError, match="Give logits"):
            call(table)


def test_log_odds_near_the_unit_range_are_hardly_ever_refused():
    def check(seed):
        rng = np.random.default_rng(seed)
        values = rng.normal(rng.random(), rng.choice([0.05, 0.18, 1]), 120)
        second = torch.from_numpy(expit(values[:100]))
        labels = torch.from_numpy(rng.random(100)) < second
        rows = Rows(torch.stack([1 - second, second], 1), ("0", "1"), known_labels=labels.long())
        check_log_odds(rows)
        known = profiled(Columns(one_score=True), rows, True)
        check_logits(torch.from_numpy(values[100:, None]), known)

    assert refusals(check, ([seed] for seed in range(TRIALS))) <= TRIALS / 1000


def test_a_batch_of_borderline_log_odds_is_served():
    score, labels, _ = scores(20_000, shift=2)
    predictor = ConformalPredictor(logits=True).calibrate(logit(score), labels)
    predictor.predict(logit(score[(score > 0.5) & (score < 0.7)]))
    for batch in np.array_split(np.sort(logit(score)), 80):
        predictor.predict(batch)


def test_small_batches_that_lack_a_rare_class_are_hardly_ever_refused():
    rng, names = np.random.default_rng(0), tuple(map(str, range(20)))
    table = rng.dirichlet(0.05 / np.arange(1, 21), 20_000)
    old = Rows(torch.from_numpy(table[:1000]), names)
    columns = profiled(Columns(names, tuple(range(20))), old, False)
    batches = (torch.from_numpy(rng.choice(table, 50)) for _ in range(TRIALS))
    assert refusals(check_unnamed, ((b, columns, names, False) for b in batches)) <= TRIALS / 1000


def test_one_column_of_the_first_class_is_refused_and_a_frames_row_goes_by_name():
    frame = pd.DataFrame({"p_yes": SCORE, "p_no": 1 - SCORE})
    predictor = ConformalPredictor().calibrate(frame, np.where(OUTCOME, "yes", "no"))
    for column in (frame.p_yes, frame[["p_yes"]]):
        with pytest.raises(InputError, match="Give the column of 'no'"):
            predictor.decide(column)
    expected = predictor.decide(frame)
    assert (predictor.decide(frame.p_no) == expected).all()
    assert predictor.decide(frame.iloc[0, ::-1]) == expected[0] is not None
    assert predictor.decide(pd.Series([0.99, 0.01], name="p_no")).tolist() == ["no", "yes"]


def test_a_frames_stray_column_is_refused_and_a_rare_class_hardly_ever():
    frame = pd.DataFrame(P, columns=[f"p_{name}" for name in "wxyz"]).assign(p_value=P[:, 0] / 99)
    with pytest.raises(InputError, match="no row has the label value"):
        ConformalPredictor().calibrate(frame, np.array(list("wxyz"))[Y])

    def check(seed):
        rng = np.random.default_rng(seed)
        table = rng.dirichlet([1, 1, rng.choice([0.001, 0.01, 0.1])], 100)
        labels = torch.from_numpy(rng.multinomial(1, table).argmax(axis=1))
        logits = seed % 2 == 0
        table = torch.from_numpy(table if logits else table.round(rng.choice([2, 4])))
        rows = Rows(table, tuple("abc"), known_labels=labels)
        check_calibration(rows, Columns(rows.classes), logits=logits, named=False)

    assert refusals(check, ([seed] for seed in range(TRIALS))) <= TRIALS / 1000


@pytest.mark.parametrize("seed", range(5))
def test_tied_scores_keep_their_sets_in_another_precision(seed):
    score, labels, _ = scores(40_000, seed)
    steps = (np.floor(10 * score) + 0.5) / 10
    for alpha in (0.05, 0.1, 0.15):
        with warning_codes():
            predictor = ConformalPredictor(alpha).calibrate(steps.astype(np.float32), labels)
        assert (predictor.predict(steps) == predictor.predict(steps.astype(np.float32))).all()


def test_a_marker_among_groups_is_refused_or_skipped_and_never_a_group():
    sets, groups = ConformalPredictor().calibrate(P, Y).predict(P), np.where(Y == 1, "NA", G)
    for call in (
        lambda: audit(sets, Y, groups),
        lambda: ConformalPredictor().calibrate(P, Y, groups),
    ):
        with pytest.raises(InputError, match="'NA' looks like a missing value"):
            call()
    assert list(audit(sets, Y, groups, missing_group="skip").groups) == ["a", "b"]
    with pytest.raises(InputError, match="has empty cells, so 'NA' there may be a group"):
        audit(sets, Y, np.where(Y == 2, "", groups), missing_group="skip")
    assert list(audit(sets, Y, np.where(G == "a", "EU", "NA")).groups) == ["EU", "NA"]
