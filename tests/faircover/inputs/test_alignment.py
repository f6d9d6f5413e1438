"""Rows and columns that have names are never matched by position in silence."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from simulated import draw, warning_codes, write_table

from faircover import Auditor, ConformalPredictor, InputError, Unlabelled, audit
from faircover.files.held_out import calibrate_file, read_held_out

P, Y, G = draw(2000, classes=2)
PARITY = "demographic_parity"


@pytest.fixture
def shuffled():
    frame = pd.DataFrame({0: P[:, 0], 1: P[:, 1], "y": Y, "sex": G})
    return frame.sample(frac=1, random_state=0)


def calls(frame, groups):
    """Every entry point that takes rows in several arguments."""
    table, predictor = frame[[0, 1]], ConformalPredictor(score="lac", strategy="per_group")
    fitted = ConformalPredictor(score="lac", strategy="per_group").calibrate(*draw(500, 2, seed=1))
    fair = ConformalPredictor(0.1, "lac", "certified", PARITY, 0.3)
    return {
        "audit": lambda: audit(table > 0.2, frame.y, groups, PARITY),
        "auditor": lambda: Auditor(["0", "1"]).update(table > 0.2, frame.y, groups),
        "calibrate": lambda: predictor.calibrate(table, frame.y, groups),
        "predict": lambda: fitted.predict(table, groups),
        "own audit": lambda: fitted.audit(table, frame.y, groups),
        "ids": lambda: predictor.calibrate(
            table, frame.y, frame.sex, ids=pd.Series(groups.index, groups.index)
        ),
        "unlabelled": lambda: fair.calibrate(
            *draw(2000, 2, seed=1), unlabelled=Unlabelled(table, groups)
        ),
    }


CALLS = ("audit", "auditor", "calibrate", "predict", "own audit", "ids", "unlabelled")


@pytest.mark.parametrize("call", CALLS)
def test_the_same_index_in_another_order_is_refused(shuffled, call):
    sex = shuffled.sex
    for other in (sex.sort_index(), sex.sample(frac=1, random_state=1)):
        with pytest.raises(InputError, match="in other positions"):
            calls(shuffled, other)[call]()


@pytest.mark.parametrize("call", CALLS)
def test_aligned_rows_raise_no_alarm(shuffled, call):
    with warning_codes() as codes:
        calls(shuffled, shuffled.sex)[call]()
    assert set(codes) <= {"not_monotone"}


def test_a_fresh_frame_beside_a_subset_is_fine(shuffled):
    subset = shuffled.iloc[:1000]
    sets = pd.DataFrame(subset[[0, 1]].to_numpy() > 0.2)
    assert audit(sets, subset.y, subset.sex, PARITY).warnings == []


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("classes", "names"),
    [
        (None, ["0", "1"]),
        (["no", "yes"], ["prob_no", "prob_yes"]),
        (["no", "yes"], ["P(No)", "P(Yes)"]),
        (["no", "yes"], ["no_score", "yes_score"]),
    ],
)
def test_probability_columns_are_matched_by_name(frame, classes, names):
    labels = Y if classes is None else np.array(classes)[Y]
    straight = frame({names[0]: P[:, 0], names[1]: P[:, 1]})
    turned = frame({names[1]: P[:, 1], names[0]: P[:, 0]})
    expected = ConformalPredictor(score="lac").calibrate(P, Y).predict(P)
    for first in (straight, turned):
        predictor = ConformalPredictor(score="lac", classes=classes).calibrate(first, labels)
        order = [predictor.classes_.index(name) for name in classes or names]
        for second in (straight, turned):
            assert (predictor.predict(second)[:, order] == expected).all()


@pytest.mark.parametrize("names", [(0, 1), (False, True)])
@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["numbers", "booleans"])
def test_columns_named_by_numbers_or_booleans_are_matched_by_name(names, labels):
    straight = pd.DataFrame(dict(zip(names, P.T, strict=True)))
    frames = (straight, straight.iloc[:, ::-1])
    expected = ConformalPredictor().calibrate(P, Y).predict(P)
    for first in frames:
        predictor = ConformalPredictor().calibrate(first, labels)
        order = [predictor.classes_.index(str(name)) for name in names]
        for second in frames:
            assert (predictor.predict(second)[:, order] == expected).all()


def test_numbered_columns_beside_classes_in_another_order_are_refused():
    with pytest.raises(InputError, match="If the numbers name classes"):
        ConformalPredictor(classes=[1, 0]).calibrate(pd.DataFrame(P), Y)


def test_an_array_after_a_file_whose_columns_were_sorted_must_show_its_order(tmp_path):
    table = write_table(tmp_path / "rows.csv", P, Y, G, classes="ba")
    predictor = calibrate_file(ConformalPredictor(), read_held_out(table, label="label"))
    predictor = ConformalPredictor.from_dict(predictor.to_dict())
    for rows in (P, P[:3], P[0].tolist()):
        with pytest.raises(InputError, match="stood as b, a"):
            predictor.predict(rows)
    expected = predictor.predict(pd.DataFrame({"b": P[:, 0], "a": P[:, 1]}))
    assert (predictor.predict(P[:, ::-1]) == expected).all()
    assert (predictor.predict({"b": P[0, 0], "a": P[0, 1]}) == expected[0]).all()


def test_an_array_whose_rows_show_another_order_is_refused():
    p, y, _ = draw(6000)
    frame = pd.DataFrame(p, columns=list("wxyz"))
    predictor = ConformalPredictor().calibrate(frame[:3000], frame.columns[y[:3000]])
    with pytest.raises(InputError, match="Pass a data frame"):
        predictor.predict(frame[3000:][list("xwzy")].to_numpy())
    assert (predictor.predict(p[3000:]) == predictor.predict(frame[3000:])).all()
    assert predictor.predict(p[y == 2]).any()  # other rows, in the right order


def test_group_columns_are_matched_by_name_in_any_letter_case():
    sex, race = (G == "b").astype(int), np.arange(len(G)) % 2
    predictor = ConformalPredictor(score="lac", strategy="per_group")
    predictor.calibrate(P, Y, pd.DataFrame({"sex": sex, "race": race}))
    expected = predictor.predict(P, pd.DataFrame({"sex": sex, "race": race}))
    assert (predictor.predict(P, pd.DataFrame({"Race": race, "Sex": sex})) == expected).all()
    with pytest.raises(InputError, match="'gender' is not 'sex'"):
        predictor.predict(P, pd.DataFrame({"race": race, "gender": sex}))


def test_a_permutation_of_all_nodes_can_be_read_two_ways():
    predictor, nodes = ConformalPredictor(score="lac"), np.random.default_rng(0).permutation(2000)
    with pytest.raises(InputError, match="two ways"):
        predictor.calibrate(P, Y, nodes=nodes)
    predictor.calibrate(P, Y, nodes=np.arange(2000))
    predictor.calibrate(P, Y, nodes=nodes[:1000])
