import json
from pathlib import Path

import pytest

QUICK = "run --dataset synthetic:nodes=1500 --model gcn:epochs=40 --splits 20"


def test_run_reports_by_group_and_keeps_what_another_strategy_needs(cli):
    outcome = cli(f"{QUICK} --strategy per_group --metric demographic_parity --out kept --json")
    report = outcome.json
    assert outcome.err == ""
    assert report == json.loads(Path("kept/report.json").read_text())
    assert {"coverage", "mean_size", "size_gap", "accuracy", "train_seconds"} <= set(report)
    assert report["coverage_gap"] < 0.03 < 0.08 < report["baseline"]["coverage_gap"]
    assert report["metrics"]["demographic_parity"]["gap"] > 0
    assert sorted(path.name for path in Path().iterdir()) == ["held.csv", "kept", "new.csv"]
    again = cli("calibrate kept/probabilities.csv --label label --group group --out p.json --json")
    assert again.json["groups"] == {name: g["rows"] for name, g in report["groups"].items()}


def test_run_reads_a_table_and_says_that_the_sensitive_column_is_no_feature(cli):
    outcome = cli("run --nodes held.csv --label label --group sex --model mlp:epochs=5 --splits 2")
    assert outcome.status == 0
    assert "sex is not a feature" in outcome.out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "either --dataset or --nodes"),
        ("run --nodes held.csv", "needs --label and --group"),
        ("run --dataset synthetic --group sex", "describe --nodes"),
        ("run --dataset corra", "choose from"),
        ("run --nodes held.csv --label label --group sex --model gcn", "edges"),
        (f"{QUICK} --strategy fair", "needs a metric"),
        (f"{QUICK} --closeness 0.1", "needs a metric"),
        (f"{QUICK} --seeds 0", "seeds"),
        (f"{QUICK} --calibration-size 5000", "none to test"),
        (f"{QUICK} --out held.csv", "held.csv"),
    ],
)
def test_bad_input_is_refused(cli, line, message):
    outcome = cli(line)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
