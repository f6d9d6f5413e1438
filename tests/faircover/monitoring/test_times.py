"""Periods in time order, or an error."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from simulated import scores

from faircover import InputError, Monitor
from faircover.monitoring.log import monitor_file
from faircover.monitoring.times import Calendar

WITH_YEAR = [
    ["Nov 2026", "December 2026", "Jan 2027", "Feb 2027"],
    ["2026-Sep", "2026-Oct", "2026-Nov", "2027-Jan"],
    ["2026-9", "2026-10", "11/2026", "2027.01"],
    ["2026-W09", "2026-W52", "week 1, 2027", "2027-W2"],
    ["Q3 2026", "Q4 2026", "2027Q1", "2027-Q2"],
    ["9 Dec 2026", "December 10, 2026", "2027/1/2", "2027-01-02 08:00"],
    ["202611", "202612", "202701", "202702"],
    ["week 8", "week 9", "week 10", "week 11"],
    ["Jan", "Feb", "Mar", "Apr"],
]
WRAPPED = [
    ["week 51", "week 52", "week 1", "week 2"],
    ["week 52", "week 1"],
    ["Nov", "Dec", "Jan"],
    ["Q4", "Q1", "Q2"],
    [str(n % 52 + 1) for n in range(26, 78)],
]


def one_by_one(names):
    known = []
    for name in names:
        known = Calendar().ordered(known, [name])
    return known


@pytest.mark.parametrize("names", WITH_YEAR)
def test_periods_are_put_in_time_order_however_they_come(names):
    for given in (names, names[::-1], sorted(names), [*names[2:], *names[:2]]):
        assert Calendar().ordered([], given) == one_by_one(given) == names


@pytest.mark.parametrize("names", WRAPPED)
def test_numbers_that_start_again_keep_their_order(names):
    assert one_by_one(names) == names
    for given in (names, names[::-1]):
        assert Calendar().ordered([], given) == Calendar().ordered(names[:1], given) == names


def test_a_year_of_numbers_is_in_order_when_it_comes_backwards():
    names = list(map(str, range(1, 13)))
    assert one_by_one(names[::-1]) == Calendar().ordered([], names[::-1]) == names


@pytest.mark.parametrize(
    "names",
    [
        ["Nov-26", "Dec-26"],
        ["01/02/2026", "02/02/2026"],
        ["week 1", "week 2", "week 51", "week 52"],
        ["spring", "summer"],
        ["2026-01", "2026-W07"],
    ],
)
def test_an_order_that_is_in_doubt_is_refused(names):
    with pytest.raises(InputError, match=r"order in time.*period_format="):
        Calendar().ordered([], names)


def test_names_that_tell_no_time_keep_the_order_of_the_calls():
    assert one_by_one(["spring", "autumn", "Nov-26"]) == ["spring", "autumn", "Nov-26"]
    Calendar().require_readable([], ["run 3f9a1"])


@pytest.mark.parametrize(
    ("pattern", "unit", "text", "name"),
    [
        ("%b-%y", None, "Nov-26", "2026-11"),
        ("%d/%m/%Y", None, "01/02/2026", "2026-02-01"),
        ("%m/%d/%Y %H:%M", "month", "01/02/2026 23:59", "2026-01"),
        ("%d/%m/%Y", None, "2026-02-01 00:00:00", "2026-02-01"),
        ("%V/%G", None, "07/2026", "2026-W07"),
        (None, "week", "2027-01-01T10:00:00Z", "2026-W53"),
        (None, "day", "2026-03-01 00:30:00+02:00", "2026-03-01"),
        (None, "month", "2026-03", "2026-03"),
    ],
)
def test_a_format_and_a_unit_name_the_period(pattern, unit, text, name):
    assert Calendar(pattern, unit).name(text) == name


@pytest.mark.parametrize(
    ("pattern", "unit", "text"),
    [
        ("%d/%m/%Y", None, "13/13/2026"),
        ("%d/%m", None, "01/02"),
        (None, "month", "01/02/2026"),
        (None, "week", "2026-03"),
        (None, "year", "2026-03-01"),
    ],
)
def test_a_value_that_does_not_fit_them_is_refused(pattern, unit, text):
    with pytest.raises(InputError):
        Calendar(pattern, unit).name(text)


def log(periods, seed=0):
    score, y, g = scores(len(periods), seed)
    return pl.DataFrame({"p_1": score, "y": y, "group": g, "when": periods})


def test_one_period_in_many_spellings_is_counted_once(predictor, tmp_path):
    monitor, frame = Monitor(predictor), log([date(2026, 1, 1)] * 100)
    frame.write_csv(tmp_path / "log.csv")
    stamped = frame.with_columns(pl.col("when").cast(pl.Datetime("ns")))
    stamped.write_parquet(tmp_path / "log.parquet")
    zoned = stamped.with_columns(pl.col("when").dt.replace_time_zone("Asia/Tokyo"))
    zoned.write_parquet(tmp_path / "zoned.parquet")
    for name in ("log.parquet", "log.csv", "zoned.parquet"):
        monitor_file(monitor, tmp_path / name, period="when", label="y")
    rows = frame["p_1"], frame["y"], frame["group"]
    for period in (date(2026, 1, 1), datetime(2026, 1, 1), np.datetime64("2026-01-01", "ns")):
        monitor.update(*rows, period=period)
    for period in ("2026-01", "01/01/2026"):
        with pytest.raises(InputError, match="were counted as the period '2026-01-01'"):
            monitor.update(*rows, period=period)
    assert [(p.name, p.rows) for p in monitor.periods.values()] == [("2026-01-01", 100)]


def test_a_state_keeps_its_unit(predictor, tmp_path):
    monitor, path = Monitor(predictor, period_unit="month"), tmp_path / "log.parquet"
    log([datetime(2026, 3 - n % 3, 1 + n % 28, n % 24) for n in range(90)]).write_parquet(path)
    for _ in range(2):
        monitor_file(monitor, path, period="when", label="y")
        monitor.save(tmp_path / "state.json")
        monitor = Monitor.load(tmp_path / "state.json", predictor)
    assert {p.name: p.rows for p in monitor.periods.values()} == {f"2026-0{n}": 30 for n in "123"}
    assert list(monitor.periods) == sorted(monitor.periods)
    with pytest.raises(InputError, match="other terms: period unit"):
        Monitor.load(tmp_path / "state.json", predictor, period_unit="week")


@pytest.mark.parametrize("name", ["01/02/2026", "Nov-26"])
def test_a_log_of_one_doubtful_date_is_refused_and_leaves_nothing(predictor, tmp_path, name):
    monitor = Monitor(predictor)
    log([name] * 20).write_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match=f"cannot tell when {name} is"):
        monitor_file(monitor, tmp_path / "log.csv", period="when", label="y")
    assert (monitor.periods, monitor.groups.values) == ({}, [])


def test_a_month_before_its_year_is_not_sorted_as_a_number():
    names = ["1125", "1225", "0126"]
    with pytest.raises(InputError, match="period_format="):
        Calendar().ordered([], names)
    assert Calendar("%m%y").ordered([], names[::-1]) == names


def test_a_period_that_comes_late_joins_the_evidence_of_later_ones(predictor):
    """Each month alone is too little for an alarm."""
    score, labels = np.full(400, 0.99), (np.arange(400) >= 57).astype(int)
    monitor = Monitor(predictor, min_coverage=0.9)
    for month in (2, 1):
        assert not monitor.alarms
        monitor.update(score, labels, ["f"] * 400, period=f"2026-0{month}")
    assert [(alarm["since"], alarm["period"]) for alarm in monitor.alarms] == [
        ("2026-01", "2026-02")
    ]
