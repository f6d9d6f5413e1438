import numpy as np
import polars as pl
import pytest

from faircover.core.errors import InputError
from faircover.files.held_out import read_held_out

P = np.random.default_rng(0).dirichlet([3, 3, 3, 0.2], 200)
TOP = P.argmax(axis=1)


def classes_read(path, values, extra, classes=("1", "2", "3+", "rare"), logits=False, named=False):
    """The last class is no row's label."""
    columns = {f"p_{name}": column for name, column in zip(classes, values.T, strict=True)}
    frame = pl.DataFrame({**extra, **columns, "y": np.array(classes)[P[:, :3].argmax(axis=1)]})
    frame.write_csv(path / "t.csv")
    held_out = read_held_out(path / "t.csv", label="y", classes=classes if named else None)
    held_out.to_intake(logits or values.min() < 0).screened(logits or values.min() < 0)
    assert np.array_equal(held_out.probabilities, values)
    return held_out.classes == classes


STRAYS = {
    "its name": np.array(["cat", "dog", "fox", "owl"])[TOP],
    "names like numbers": np.array(["1", "1", "3+", "2"])[TOP],
    "its position": TOP,
    "its position from 1": TOP + 1,
    "a rare decision": (P[:, 0] > 0.65).astype(int),
    "true or false": TOP == 1,
    "the largest": None,
}


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize("values", [P, np.log(P)], ids=["probabilities", "logits"])
def test_a_column_of_predictions_is_refused_until_the_classes_are_named(tmp_path, stray, values):
    extra = {"p_pred": values.max(axis=1) if STRAYS[stray] is None else STRAYS[stray]}
    with pytest.raises(InputError, match=r"pred.*(classes=|--class)"):
        classes_read(tmp_path, values, extra)
    assert classes_read(tmp_path, values, extra, named=True)


@pytest.mark.parametrize("logits", [False, True])
def test_a_small_column_that_hides_in_the_sum_is_refused(tmp_path, logits):
    extra = {"p_value": P[:, 0] / 100}
    with pytest.raises(InputError, match="no row has the label value"):
        classes_read(tmp_path, np.log(P) if logits else P, extra, logits=logits)


@pytest.mark.parametrize(
    "values",
    [P, P.round(2), np.eye(4)[TOP], np.log(P), np.log(P / P[:, 3:]), np.log(P).round()],
    ids=["exact", "rounded", "one-hot", "logits", "reference class", "whole logits"],
)
def test_a_class_that_is_no_rows_label_stays(tmp_path, values):
    assert classes_read(tmp_path, values, {})


def test_named_classes_settle_what_logits_cannot(tmp_path):
    extra, classes = {"p_margin": P[:, 0]}, ["rare", "3+", "2", "1"]
    columns = {f"p_{name}": column for name, column in zip(classes, np.log(P).T, strict=True)}
    pl.DataFrame({**extra, **columns, "y": "1"}).write_csv(tmp_path / "t.csv")
    held_out = read_held_out(tmp_path / "t.csv", label="y", classes=classes)
    assert np.array_equal(held_out.probabilities, np.log(P)[:, ::-1])
    with pytest.raises(InputError, match=r"no column p_owl \(--class\)"):
        read_held_out(tmp_path / "t.csv", label="y", classes=["1", "owl"])


def test_a_bad_cell_does_not_remove_its_class(saved):
    rows = "0.5,0.499,0.001,a\n0.499,0.5,0.001,b\n" * 20
    with pytest.raises(InputError, match="line 42: 'p_c' holds 'oops'"):
        read_held_out(saved(f"p_a,p_b,p_c,y\n{rows}0.5,0.5,oops,a\n"), label="y")
