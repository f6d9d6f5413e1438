"""The saved state. Never rewrite released/: a release wrote those states, in version 1."""

import json
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from simulated import scores

from faircover import ConformalPredictor, InputError, Monitor
from faircover.files.predicting import predict_file
from faircover.monitoring.log import monitor_file
from faircover.monitoring.state import locked

RELEASED = Path(__file__).parent / "released"
REPORTS = json.loads((RELEASED / "reports.json").read_text())
GOOD, (SCORE, Y, G) = scores(300, seed=1), scores(300, seed=2)


@pytest.mark.parametrize("exists", [True, False])
def test_a_stale_monitor_cannot_save_over_an_alarm(predictor, tmp_path, exists):
    path = tmp_path / "state.json"
    if exists:
        Monitor(predictor).save(path)
    first, second = (Monitor.load(path, predictor) if exists else Monitor(predictor) for _ in "12")
    first.update(SCORE, 1 - Y, G, period="May")
    second.update(*GOOD, period="June")
    first.save(path)
    with pytest.raises(InputError, match="Load it"):
        second.save(path)
    assert Monitor.load(path, predictor).alarms == first.alarms != []
    first.update(*GOOD, period="June")
    first.save(path)


def test_a_script_may_run_again(predictor, tmp_path):
    for months in (1, 1, 2):
        monitor = Monitor(predictor)
        for month in range(months):
            monitor.update(*scores(100, seed=month))
        monitor.save(tmp_path / "state.json")
    assert len(Monitor.load(tmp_path / "state.json", predictor).periods) == 2


def test_a_save_waits_for_the_run_that_holds_the_state(predictor, tmp_path):
    path, first, second = tmp_path / "state.json", Monitor(predictor), Monitor(predictor)
    first.update(SCORE, 1 - Y, G)
    with ThreadPoolExecutor(1) as pool, locked(path):
        waits = pool.submit(second.save, path)
        with pytest.raises(TimeoutError):
            waits.result(timeout=0.2)
        first.save(path)
    assert isinstance(waits.exception(), InputError)


def test_a_state_is_private_and_keeps_no_group_of_a_counted_row(predictor, tmp_path):
    """Two people with labels swap groups. Only the digests of the whole period may show it."""
    states = []
    for pair in (["f", "m"], ["m", "f"]):
        monitor, path = Monitor(predictor), tmp_path / pair[0]
        monitor.update(np.r_[0.98, 0.99, SCORE], None, np.r_[pair, G], ids=range(302))
        monitor.add_labels([1, 1], [0, 1])
        monitor.save(path)
        (period,) = json.loads(path.read_text())["state"]["periods"]
        states.append({key: period[key] for key in period.keys() - {"digest", "order"}})
    assert states[0] == states[1]
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def released(name, tmp_path, **terms):
    """The state, with its predictor saved again in today's format."""
    old = RELEASED / f"predictor_{1 if name == 'waiting' else 2}.json"
    ConformalPredictor.load(old).save(tmp_path / "predictor.json")
    path = shutil.copy(RELEASED / f"{name}.json", tmp_path / "state.json")
    return Monitor.load(path, ConformalPredictor.load(tmp_path / "predictor.json"), **terms)


def figures(monitor):
    report = monitor.report()
    return {key: report.to_dict()[key] for key in ("status", "alarms", "checks")} | {
        "records": report.records()
    }


@pytest.mark.parametrize("name", REPORTS)
def test_a_released_state_opens_whole_and_is_saved_again(name, tmp_path):
    monitor = released(name, tmp_path)
    assert figures(monitor) == REPORTS[name]
    monitor.save(tmp_path / "state.json")
    assert figures(Monitor.load(tmp_path / "state.json", monitor.predictor)) == REPORTS[name]


@pytest.mark.filterwarnings("ignore:rows of one person")
@pytest.mark.parametrize(
    ("name", "column", "terms", "following"),
    [
        ("months", "month", {}, "May 2026"),
        ("weeks", "week", {}, "week 2"),
        ("short_with_ids", "short", {}, "Feb-27"),
        ("short_with_ids", "short", {"period_format": "%b-%y"}, "Feb-27"),
    ],
)
def test_a_released_state_takes_its_log_again_and_goes_on(name, column, terms, following, tmp_path):
    monitor, log = released(name, tmp_path, **terms), pl.read_csv(RELEASED / "log.csv")
    reading = {"period": column, "id_column": "id" if "ids" in name else None}
    monitor_file(monitor, RELEASED / "log.csv", label="known", **reading)
    first = 70 if "ids" in name else 80
    assert sorted(p["rows"] for p in monitor.report().periods) == [first, 80, 80]
    more = log[80:160].with_columns(pl.lit(following).alias(column), pl.col("id") + 1000)
    pl.concat([log, more]).write_csv(tmp_path / "log.csv")
    monitor_file(monitor, tmp_path / "log.csv", label="y", **reading)
    assert sorted(p.labelled for p in monitor.periods.values()) == [first, 80, 80, 80]
    if terms or column != "short":  # its order is unknown without the format
        assert list(monitor.periods)[:3] == log[column].unique(maintain_order=True).to_list()
    assert monitor.alarms[: len(REPORTS[name]["alarms"])] == REPORTS[name]["alarms"]


@pytest.mark.filterwarnings("ignore:rows of one person")
@pytest.mark.parametrize("way", ["add_labels", "some rows", "late only", "whole"])
def test_the_rows_that_wait_in_a_released_state_get_their_labels(way, tmp_path):
    monitor, log = released("waiting", tmp_path), pl.read_csv(RELEASED / "log.csv")
    late = pl.col("known").is_null()
    if way == "late only":
        log = log.with_columns(y=pl.when(late).then("y"))
    for (name,), own in log.group_by("short", maintain_order=True):
        rows = own if way in ("late only", "whole") else own.filter(late)
        if rows["y"].count():
            given = None if way == "add_labels" else rows.select("p_0", "p_1").to_numpy()
            monitor.update(given, rows["y"], rows.select("sex"), ids=rows["id"], period=name)
    assert [period.labelled for period in monitor.periods.values()] == [70, 80, 80]


def test_a_released_state_takes_its_log_of_sets_again(tmp_path):
    monitor = released("sets", tmp_path)
    predict_file(monitor.predictor, RELEASED / "log.csv", tmp_path / "sets.csv")
    monitor_file(monitor, tmp_path / "sets.csv", period="month", label="y")
    assert [(p.rows, p.labelled) for p in monitor.periods.values()] == [(80, 80)] * 3
