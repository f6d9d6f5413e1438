"""A column that a job does not read does not stop it, and one that it cannot read is named."""

from decimal import Decimal

import pandas as pd
import pytest
from simulated import scores, warning_codes

from faircover import ConformalPredictor, InputError, Monitor
from faircover.files.auditing import audit_file
from faircover.files.graphs import from_tables
from faircover.files.held_out import calibrate_file, read_held_out
from faircover.files.predicting import predict_file
from faircover.monitoring.log import monitor_file

SCORE, LABEL, SEX = scores(400)
ROWS = pd.DataFrame({"p_1": SCORE, "y": LABEL, "sex": SEX, "month": "2026-01"})
AWKWARD = {
    "period": pd.period_range("2020", periods=400, freq="M"),
    "interval": pd.interval_range(0, 400),
    "offset": pd.date_range("2020", periods=400, tz="+05:30"),
    "long": [Decimal(10**45)] * 400,
    "category": pd.Categorical(["a"] * 399 + [None]),
}


def assert_read(path):
    """Calibrating, auditing and monitoring read every row. Returns the predictor."""
    held_out = read_held_out(path, label="y", groups=["sex"])
    predictor = calibrate_file(ConformalPredictor(strategy="per_group"), held_out)
    plain = ConformalPredictor(strategy="per_group").calibrate(SCORE, LABEL, {"sex": SEX})
    assert predictor.summary().cutoffs == plain.summary().cutoffs
    with warning_codes():  # these are the calibration's own rows
        assert audit_file(path, label="y", predictor=predictor).rows == 400
        monitor_file(monitor := Monitor(predictor), path, period="month", label="y")
    assert [period["rows"] for period in monitor.report().periods] == [400]
    return predictor


@pytest.mark.parametrize("form", ["parquet", "feather", "folder"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_a_column_of_an_awkward_type(tmp_path, capfd, kind, form):
    rows, path = ROWS.assign(x=AWKWARD[kind]), tmp_path / f"t.{form}"
    if form == "folder":
        path.mkdir()
        for start in (0, 200):
            rows[start : start + 200].to_parquet(path / f"{start}.parquet")
    else:
        getattr(rows, f"to_{form}")(path)
    predictor = assert_read(path)
    readable = kind == "category" and form != "feather"
    named = r"the column 'x' holds values .*Save it as text"
    for out in (tmp_path / "out.csv", tmp_path / "out.parquet"):
        if readable or (kind in ("period", "interval") and out.suffix == ".parquet"):
            assert predict_file(predictor, path, out).rows == 400
        else:
            with pytest.raises(InputError, match=named):
                predict_file(predictor, path, out)
    if not readable:
        for role in ({"groups": ["x"]}, {"id_column": "x"}, {"probability": "x"}):
            with pytest.raises(InputError, match=named):
                read_held_out(path, label="y", **role)
    assert not capfd.readouterr().err


def test_a_repeated_name_matters_only_where_it_is_read(tmp_path):
    path, out = tmp_path / "t.csv", tmp_path / "out.csv"
    ROWS.assign(a=1, b=2).to_csv(path, index=False, header=[*ROWS, "note", "note"])
    predict_file(assert_read(path), path, out)
    assert out.read_text().startswith("p_1,y,sex,month,note,note,in_0,")
    assert pd.read_csv(out).iloc[0, 4:6].tolist() == [1, 2]
    with pytest.raises(InputError, match="two columns called 'note'; rename one"):
        read_held_out(path, label="y", groups=["Note"])
    with pytest.raises(InputError, match="two columns called 'note'; rename one"):
        from_tables(path, label="y", groups=["sex"])


def test_a_graph_may_drop_a_column_that_it_cannot_read(tmp_path):
    ROWS.assign(x=AWKWARD["period"]).to_parquet(nodes := tmp_path / "t.parquet")
    (edges := tmp_path / "edges.csv").write_text("source,target\n0,1\n")
    graph = from_tables(nodes, label="y", groups=["sex"], edges=edges, drop=["x"])
    assert graph.edge_index.tolist() == [[0, 1], [1, 0]]
