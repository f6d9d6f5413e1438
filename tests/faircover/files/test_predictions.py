import csv
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from faircover.auditing.auditor import audit
from faircover.core.data.groups import Groups
from faircover.core.errors import InputError
from faircover.core.interfaces.promise import Claim, Promise
from faircover.core.interfaces.strategy import Strategy
from faircover.files.auditing import audit_file
from faircover.files.formats import text as text_table
from faircover.files.formats.writing import write_table
from faircover.files.held_out import calibrate_file, read_held_out, write_held_out
from faircover.files.predicting import predict_file
from faircover.predictor.conformal import ConformalPredictor

CLASSES = ("1", "2", "10")
P, IN = [f"p_{name}" for name in CLASSES], [f"in_{name}" for name in CLASSES]
PARITY = {"metrics": ["demographic_parity"], "closeness": 0.1}


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    probabilities = random.dirichlet([1, 1, 1], 200).round(3)
    return pl.DataFrame(probabilities, P, orient="row").with_columns(
        label=pl.Series([CLASSES[random.choice(3, p=p / p.sum())] for p in probabilities]),
        region=pl.Series(random.choice(["EU", "NA"], 200)),
        sex=pl.Series(random.choice(["f", "m"], 200)),
        zip=pl.Series([f"{number:05}" for number in range(200)]),
    )


@pytest.fixture
def written(tmp_path):
    def write(frame, name="rows.csv"):
        write_table(tmp_path / name, [frame])
        return tmp_path / name

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "sets.csv"


def calibrated(path, groups=("region",), id_column=None, **settings):
    held_out = read_held_out(path, label="label", groups=groups, id_column=id_column)
    return calibrate_file(ConformalPredictor(**settings), held_out)


def changed(frame, row, column, cell):
    return frame.with_columns(frame[column].cast(pl.String).scatter(row, cell))


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "parquet"])
@pytest.mark.parametrize("id_column", [None, "zip"])
def test_files_in_batches_agree_with_arrays(frame, written, small_batches, suffix, id_column):
    path, steps = written(frame, f"rows.{suffix}"), []
    out = path.with_name(f"sets.{suffix}")
    predictor = calibrated(path, id_column=id_column, strategy="per_group")
    counts = predict_file(predictor, path, out, progress=lambda *step: steps.append(step))

    arrays = {"groups": frame["region"], "ids": id_column and frame["zip"]}
    direct = ConformalPredictor(strategy="per_group").calibrate(frame[P], frame["label"], **arrays)
    sets = direct.predict(frame[P], **arrays)
    sizes = sets.sum(axis=1)
    assert (counts.rows, counts.mean_size) == (200, sizes.mean())
    assert (counts.empty, counts.full) == ((sizes == 0).sum(), (sizes == 3).sum())
    assert len(steps) > 5
    assert steps[-1][1] == steps[-1][2]
    expected = audit(sets, frame["label"], frame["sex"], classes=CLASSES, **PARITY).to_dict()
    assert audit_file(out, label="label", groups=["sex"], **PARITY).to_dict() == expected
    unpredicted = audit_file(path, label="label", groups=["sex"], predictor=predictor, **PARITY)
    assert unpredicted.doubts == ["reused_rows"]
    assert (unpredicted.groups, unpredicted.coverage) == (expected["groups"], expected["coverage"])


def test_a_spreadsheets_file_gives_the_same_predictor(frame, written, saved):
    messy = frame[frame.columns[::-1]].with_columns(pl.col("label") + ",0")
    lines = messy.write_csv(separator=";", decimal_comma=True).splitlines()
    lines[0] = lines[0].upper().replace(";", " ; ").replace("REGION", "region")
    text = "\ufeffScores, May;;;\r\n" + "\r\n;;;\r\n".join(lines)
    found, clean = (calibrated(path).to_dict() for path in (saved(text), written(frame)))
    assert all(found[key] == clean[key] for key in ("summary", "score", "strategy", "settings"))


def test_predict_keeps_every_cell_as_written(frame, written, saved, out):
    text = ', P_10 ,p_2,p_1,note\n00501,.50,2.5e-1,0.250,"a, ""b""\nc"\n1.0,1,0,0,\n2,0,0,1, NA \n'
    predict_file(calibrated(written(frame)), saved(text), out)
    with out.open(newline="") as lines:
        rows = list(csv.reader(lines))
    assert [row[:5] for row in rows] == list(csv.reader(text.splitlines(keepends=True)))
    assert rows[0][5:] == [*IN, "set_size"]
    assert all(sum(map(int, row[5:8])) == int(row[8]) for row in rows[1:])


def test_predict_keeps_parquets_types(frame, written):
    typed = frame.with_columns(pl.col(P).cast(pl.Float32), day=pl.date(2024, 5, 1), tags=[1, 2])
    path = written(typed, "rows.parquet")
    predictor = calibrated(path)
    predict_file(predictor, path, path)
    assert pl.read_parquet(path)[typed.columns].equals(typed)
    with pytest.raises(InputError, match="already has the columns in_1, in_2, in_10, set_size"):
        predict_file(predictor, path, path)
    with pytest.raises(InputError, match=r"the column 'tags' holds .* or write Parquet"):
        predict_file(predictor, written(typed, "again.parquet"), path.with_suffix(".csv"))


def test_group_columns_can_be_renamed_and_reordered(frame, written, out):
    predictor = calibrated(written(frame), ["region", "sex"], strategy="per_group")
    expected = predict_file(predictor, written(frame), out)
    assert predict_file(predictor, written(frame), out, groups=["SEX", "region"]) == expected
    renamed = written(frame.rename({"region": "area"}))
    assert predict_file(predictor, renamed, out, groups=["area", "sex"]) == expected
    with pytest.raises(InputError, match=r"no column 'region' .*--group"):
        predict_file(predictor, renamed, out)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("p_2", None, "'p_2' is empty"),
        ("p_2", "high", "'p_2' holds 'high', which is not a number"),
        ("p_2", "NaN", "nan is not a finite number"),
        ("p_2", "-3.2", ".*logits=True.*read from p_1, p_2, p_10"),
        ("region", None, "the value of 'region' is missing"),
        ("zip", None, "the id is missing"),
    ],
)
def test_a_bad_row_is_named_by_its_line(frame, written, small_batches, out, column, cell, message):
    predictor = calibrated(written(frame), id_column="zip", strategy="per_group")
    path = written(changed(frame, 150, column, cell))
    out.write_text("old")
    for job in (
        lambda: calibrated(path, id_column="zip"),
        lambda: predict_file(predictor, path, out),
        lambda: audit_file(path, label="label", predictor=predictor),
    ):
        with pytest.raises(InputError, match=rf"rows\.csv, line 152: {message}"):
            job()
    assert out.read_text() == "old"


def test_labels_are_names_even_as_integers(written):
    rows = pl.DataFrame({"p_a": [0.5], "p_b": [0.5], "label": [1]})
    with pytest.raises(InputError, match="row 1: '1' is not one of the classes a, b"):
        read_held_out(written(rows, "rows.parquet"), label="label")


def test_missing_class_columns_are_named(frame, written, out):
    predictor = calibrated(written(frame))
    with pytest.raises(InputError, match="no column p_10 "):
        predict_file(predictor, written(frame.drop("p_10")), out)
    with pytest.raises(InputError, match="--prefix"):
        read_held_out(written(frame), label="label", prefix="prob_")
    with pytest.raises(InputError, match="has no sets"):
        audit_file(written(frame), label="label", groups=["sex"])


def test_named_columns_are_no_classes(frame, written):
    path = written(frame.rename({"zip": "p_id"}).with_columns(p_age=pl.lit("1,5")))
    held_out = read_held_out(path, label="label", id_column="p_id", features=["p_age", "sex"])
    assert (held_out.classes, held_out.ids[1], held_out.groups) == (CLASSES, "00001", None)
    assert (held_out.features["p_age"][0], held_out.features["sex"][0]) == (1.5, frame["sex"][0])


class ByAge(Strategy):
    """Full sets from the age of 50, and empty ones below."""

    claim = Claim()
    uses_features = True

    def fit(self, rows, score, goal):
        return Promise("nothing")

    def predict(self, rows, score):
        return torch.tensor(rows.features["age"] >= 50)[:, None].expand(-1, len(rows.classes))


def test_features_are_found_by_their_remembered_names(frame, written, small_batches, out):
    aged = frame.with_columns(age=pl.int_range(200))
    held_out = read_held_out(written(aged), label="label", features=["AGE"])
    predictor = calibrate_file(ConformalPredictor(strategy=ByAge()), held_out)
    counts = predict_file(predictor, written(aged), out)
    assert (counts.empty, counts.full) == (50, 150)
    with pytest.raises(InputError, match="no column 'age'"):
        predict_file(predictor, written(frame), out)


def test_a_continuous_group_is_refused(frame, written):
    with pytest.raises(InputError, match="continuous column"):
        read_held_out(written(frame), label="label", groups=["zip"])


def test_a_short_last_batch_may_hold_many_groups(saved, monkeypatch):
    monkeypatch.setattr(text_table, "BLOCK_CHARACTERS", 29_999)
    text = "in_a,in_b,y,g\n" + "".join(f"1,0,{'ab'[i % 2]},{i % 100:03}\n" for i in range(3080))
    assert len(audit_file(saved(text), label="y", groups=["g"]).to_dict()["groups"]) == 100


def test_an_audit_takes_the_predictors_criterion(frame, written, out):
    path = written(frame)
    predictor = calibrated(path, strategy="fair", metric="demographic_parity", closeness=0.3)
    predict_file(predictor, path, out)
    expected = predictor.audit(frame[P], frame["label"], frame["region"]).to_dict()
    assert audit_file(out, label="label", predictor=predictor).to_dict() == expected
    assert expected["closeness"] == 0.3


SETS = [[1, 0, 0], [1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("in_c,in_a,in_b,set_size\n0,1,0,1\n1,1,0,2\n0,0,0,0\n0,0,1,1", {}),
        ("IN_A,in_b,in_c,set_size\nTRUE,0,0,1\n1.0,no,1,2\n0,0,false,0\n0,1,0,1", {}),
        ("in_x,in_a,in_b,in_c\n1,1,0,0\n1,1,0,1\n1,0,0,0\n1,0,1,0", {"classes": list("abc")}),
        ("set\na\nC | a\n\nb|b", {"set_column": "set", "classes": list("abc")}),
    ],
)
def test_sets_in_every_form(saved, text, arguments):
    ends = [",y,g", ",a,f", ",a,f", ",b,m", ",b,m"]
    path = saved("\n".join(line + end for line, end in zip(text.split("\n"), ends, strict=True)))
    found = audit_file(path, label="y", groups=["g"], **arguments).to_dict()
    expected = audit(SETS, list("aabb"), list("ffmm"), classes=list("abc")).to_dict()
    assert [name.lower() for name in found["classes"]] == list("abc")
    for key in ("rows", "coverage", "mean_size", "empty_share"):
        assert [g[key] for g in found["groups"].values()] == [
            g[key] for g in expected["groups"].values()
        ]


@pytest.mark.parametrize(
    "text",
    [
        "in_x,in_a,in_b,set_size,y,g\n1,1,0,1,a,f\n0,1,1,2,b,m\n",
        "in_x,in_a,in_b,set_size,y,g\nYork,1,0,1,a,f\nHull,1,1,2,b,m\n",
        "in_x,in_a,in_b,set_size,p_a,p_b,y,g\n0,1,0,1,,,a,f\n0,1,1,2,,,b,m\n",
    ],
)
def test_another_column_with_the_sets_prefix_needs_the_classes(saved, text):
    with pytest.raises(InputError, match=r"in_x may be no part of the sets.*--class"):
        audit_file(saved(text), label="y", groups=["g"])
    assert audit_file(saved(text), label="y", groups=["g"], classes=["a", "b"]).mean_size == 1.5


def test_a_class_that_nothing_vouches_for_is_refused(saved):
    with pytest.raises(InputError, match=r"in_c may be no part of the sets.*--class"):
        audit_file(saved("in_a,in_b,in_c,y,g\n1,0,1,a,f\n0,1,0,b,m\n"), label="y", groups=["g"])
    with pytest.raises(InputError, match="'c' in 's' is no row's label"):
        audit_file(saved("s,y,g\na|c,a,f\nb,b,m\n"), label="y", groups=["g"], set_column="s")


def test_listed_sets_name_their_own_classes(written):
    rows = pl.DataFrame({"s": [[1], [2, 10], []], "y": [1.0, 2.0, 10.0], "g": list("ffm")})
    joined = rows.with_columns(s=pl.Series(["1", "2.0|10", None]))
    for path in (written(rows, "rows.parquet"), written(joined)):
        report = audit_file(path, label="y", groups=["g"], set_column="s").to_dict()
        assert (report["classes"], report["coverage"]) == (list(CLASSES), 2 / 3)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("in_a,in_b,y,g\n1,0,a,f\n1,0.4,b,m\n", {}, "line 3: 'in_b' must be 0 or 1, but is '0.4'"),
        ("in_a,in_b,y,g\n1,0,a,f\n1,0,b,f\n1,0,-1,m\n", {}, "line 4: '-1' is not one of"),
        ("s,y,g\na;b,a,f\nb,b,m\n", {"set_column": "s"}, r"Join a set's labels by \|"),
        ("s,y,g\na,a,f\nz,b,m\n", {"set_column": "s", "classes": ["a", "b"]}, "line 3: 'z' is not"),
    ],
)
def test_bad_sets_are_named(saved, text, arguments, message):
    with pytest.raises(InputError, match=message):
        audit_file(saved(text), label="y", groups=["g"], **arguments)


@given(
    st.lists(st.floats(0, 1), min_size=1, max_size=8),
    st.sampled_from(["csv", "csv.gz", "parquet"]),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_held_out_rows_read_back_exactly(tmp_path_factory, chances, suffix, dtype):
    path = tmp_path_factory.getbasetemp() / f"held_out.{suffix}"
    probabilities = torch.tensor([[1 - chance, chance] for chance in chances], dtype=dtype)
    labels = torch.arange(len(chances)) % 2
    groups = Groups.from_values({"label": ["NA"] * len(chances), "sex": labels})
    ids = [f"00{number}" for number in range(len(chances))]
    write_held_out(path, probabilities, ("low, or none", "high"), labels, groups, ids)
    back = read_held_out(path, label="label", groups=["group_label", "sex"], id_column="id")
    assert back.classes == ("high", "low, or none")
    assert back.probabilities.tolist() == probabilities.flip(1).tolist()
    assert back.labels.tolist() == (1 - labels).tolist()
    assert (back.groups.names, back.ids.tolist()) == (groups.names, ids)


def test_real_predictions(real_predictions, out):
    path = real_predictions / "adult_occupation.csv.gz"
    predict_file(calibrated(path, ["sex"]), path, out)
    report = audit_file(out, label="label", groups=["sex"], **PARITY).to_dict()
    assert (report["rows"], report["verdict"]) == (20_261, "fail")
    assert report["metrics"]["demographic_parity"]["gap"] == pytest.approx(0.33, abs=0.02)


def test_files_need_neither_pyg_nor_lightning():
    code = (
        "import sys; from faircover.files import auditing, graphs, held_out, pyg;"
        "print(sorted({'torch_geometric', 'pytorch_lightning'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
