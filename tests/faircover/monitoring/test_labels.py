"""Labels that come late or change, and periods that come again."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import scores

from faircover import ConformalPredictor, InputError, Monitor
from faircover.files.options import ReadOptions
from faircover.monitoring import history
from faircover.monitoring.log import monitor_file

SCORE, Y, G = scores(400, seed=5)
IDS = np.arange(400)


def only(labels, mask):
    return np.where(mask, labels, None)


def counts(monitor):
    """Each period's tally, with the groups in one order."""
    order = np.argsort(monitor.groups.grouping.names)
    return [
        (name, [part[order].tolist() for part in monitor.groups.total([period.tally]).parts])
        for name, period in monitor.periods.items()
    ]


def at_once(predictor, score=SCORE, labels=Y, groups=G):
    monitor = Monitor(predictor)
    monitor.update(score, labels, groups, period="May")
    return counts(monitor)


def reloaded(monitor, folder, **terms):
    monitor.save(Path(folder) / "state.json")
    return Monitor.load(Path(folder) / "state.json", monitor.predictor, **terms)


def test_a_corrected_log_is_judged_again(predictor, tmp_path):
    monitor, path = Monitor(predictor), tmp_path / "log.csv"
    for label, coverage in ((1, 1.0), (0, 0.0)):
        path.write_text("month,p_1,group,y\n" + f"2026-01,0.99,f,{label}\n" * 50)
        monitor_file(monitor, path, period="month", label="y")
        monitor = reloaded(monitor, tmp_path)
        assert monitor.report().periods[0]["coverage"] == coverage
    assert (monitor.report().status, monitor._looks["coverage"]) == ("alarm", 2)


@pytest.mark.parametrize("way", ["named", "unnamed", "add_labels", "some rows"])
def test_a_correction_in_python_is_judged_again(predictor, way):
    monitor = Monitor(predictor)
    monitor.update(SCORE, Y, G, period="May", ids=None if "named" in way else IDS)
    labels = np.where(IDS < 200, 1 - Y, Y)
    if "named" in way:
        raised = monitor.update(SCORE, labels, G, period="May" if way == "named" else None)
    elif way == "add_labels":
        raised = monitor.add_labels(labels[:200], IDS[:200])
    else:
        raised = monitor.update(SCORE[:200], labels[:200], G[:200], ids=IDS[:200])
    assert (len(raised), counts(monitor)) == (1, at_once(predictor, labels=labels))


def test_a_correction_that_keeps_the_totals_is_judged_again(predictor):
    monitor = Monitor(predictor, min_coverage=0.4, metrics="equal_opportunity", closeness=0.3)
    score, groups = np.tile([0.99, 0.01], 200), np.repeat(["f", "m"], 200)
    assert not monitor.update(score, IDS // 2 % 2, groups, period="May")
    # As many labels of each kind as before, and as many covered.
    (alarm,) = monitor.update(score, (score > 0.5) == (groups == "f"), groups, period="May")
    assert (alarm["check"], monitor.report().periods[0]["coverage"]) == ("equal_opportunity", 0.5)


def test_a_correction_of_an_old_period_raises_its_alarm(predictor):
    monitor = Monitor(predictor)
    for month in range(1, 7):
        monitor.update(*scores(400, seed=4 + month), period=month)
    assert [alarm["period"] for alarm in monitor.update(SCORE, 1 - Y, G, period=1)] == ["1"]


def test_a_correction_that_a_saved_state_cannot_apply_is_refused(predictor, tmp_path):
    monitor = Monitor(predictor)
    monitor.update(SCORE, only(Y, IDS < 200), G, ids=IDS, period="May")
    monitor = reloaded(monitor, tmp_path)
    before = counts(monitor)
    with pytest.raises(InputError, match="Give the whole period again"):
        monitor.add_labels(1 - Y, IDS)
    assert counts(monitor) == before
    monitor.update(SCORE, 1 - Y, G, ids=IDS, period="May")
    assert counts(monitor) == at_once(predictor, labels=1 - Y)


@pytest.mark.parametrize("first", [100, 200, 300])
@pytest.mark.parametrize("ids", [None, IDS])
def test_a_period_with_only_its_late_labels_loses_none(predictor, tmp_path, first, ids):
    monitor, order = Monitor(predictor), np.random.default_rng(0).permutation(400)
    monitor.update(SCORE, only(Y, first > IDS), G, period="May", ids=ids)
    monitor = reloaded(monitor, tmp_path)
    late, ids = only(Y, first <= IDS), None if ids is None else ids[order]
    monitor.update(SCORE[order], late[order], G[order], period="May", ids=ids)
    assert counts(monitor) == at_once(predictor)


def test_late_labels_alone_need_ids_where_scores_tie(predictor):
    monitor, score = Monitor(predictor), SCORE.round(1)
    monitor.update(score, only(Y, IDS < 100), G, period="May")
    with pytest.raises(InputError, match="with all its labels, or always give ids"):
        monitor.update(score, only(Y, IDS >= 100), G, period="May")
    monitor.update(score[::-1], only(Y, IDS < 300)[::-1], G[::-1], period="May")
    assert counts(monitor) == at_once(predictor, score, only(Y, IDS < 300))


@pytest.mark.parametrize("order", [IDS, IDS[::-1], np.random.default_rng(0).permutation(400)])
@pytest.mark.parametrize("labels", [None, only(Y, IDS < 300)])
def test_a_period_may_grow_by_rows_without_labels(predictor, order, labels):
    monitor = Monitor(predictor)
    monitor.update(SCORE[:300], Y[:300], G[:300], period="May")
    monitor.update(SCORE[order], None if labels is None else labels[order], G[order], period="May")
    assert counts(monitor) == at_once(predictor, labels=only(Y, IDS < 300))


def test_with_ids_new_rows_may_come_alone_but_not_old_ones_renamed(predictor):
    monitor = Monitor(predictor)
    for part in (slice(250), slice(200, None)):
        monitor.update(SCORE[part], Y[part], G[part], ids=IDS[part], period="May")
    for score, ids in ((SCORE, IDS + 400), (SCORE / 2, IDS)):
        with pytest.raises(InputError, match="are not those"):
            monitor.update(score, Y, G, ids=ids, period="May")
    assert counts(monitor) == at_once(predictor)


def test_a_label_for_an_unknown_id_is_refused_with_all_the_others(predictor):
    monitor = Monitor(predictor)
    monitor.update(SCORE, None, G, ids=IDS)
    with pytest.raises(InputError, match="1 of these 400 labels"):
        monitor.add_labels(Y, IDS + 1)
    assert monitor.periods["1"].labelled == 0


@pytest.mark.filterwarnings("ignore:rows without a group")
def test_a_row_that_was_skipped_may_get_a_label(predictor, tmp_path):
    monitor = Monitor(predictor, missing_group="skip")
    monitor.update(SCORE, None, only(G, IDS < 300), ids=IDS)
    monitor = reloaded(monitor, tmp_path, missing_group="skip")
    monitor.add_labels(Y, IDS)
    assert monitor.periods["1"].labelled == 300


def test_an_id_that_waits_in_two_periods_needs_its_period(predictor):
    monitor = Monitor(predictor)
    for month in (1, 2):
        monitor.update(SCORE / month, None, G, ids=IDS, period=f"2026-0{month}")
    with pytest.raises(InputError, match="say which"):
        monitor.add_labels(Y, IDS)
    monitor.add_labels(Y, IDS, period="2026-1")
    with pytest.raises(InputError, match="say which"):  # January's again, or February's?
        monitor.add_labels(Y, IDS)
    monitor.add_labels(Y[:10], IDS[:10], period="2026-02")
    assert [period.labelled for period in monitor.periods.values()] == [400, 10]


@pytest.mark.filterwarnings("ignore:rows of one person")
def test_a_label_alone_is_refused_for_an_id_with_several_rows(predictor):
    monitor = Monitor(predictor)
    monitor.update(SCORE, None, G, ids=IDS % 200)
    with pytest.raises(InputError, match="several rows"):
        monitor.add_labels(Y[:200], IDS[:200])


@pytest.mark.filterwarnings("ignore::faircover.FaircoverWarning")
def test_a_cap_on_referrals_counts_the_rows_that_have_no_group():
    predictor = ConformalPredictor(0.05, strategy="per_group").calibrate(*scores(4000))
    score, labels, groups = scores(4000, seed=1)
    groups = only(groups, np.arange(4000) % 4 > 0)
    terms = {"missing_group": "skip", "max_referral": 0.48}
    terms |= {"metrics": "referral_parity", "closeness": 0.4}
    monitor = Monitor(predictor, **terms)
    assert [alarm["check"] for alarm in monitor.update(score, labels, groups)] == ["referral_share"]
    report = predictor.audit(score, labels, groups, **terms)
    assert report.referral_share < 0.48
    assert report.gates["referral_share"]["verdict"] == "fail"
    gap = monitor.report().periods[0]["gaps"]["referral_parity"]
    assert gap == pytest.approx(report.metrics["referral_parity"]["gap"])


def test_no_label_is_lost_with_rows_that_are_no_longer_recalled(predictor, monkeypatch):
    monkeypatch.setattr(history, "MAX_RECALLED", 400)
    monkeypatch.setattr(history, "MAX_WAITING", 600)
    monitor = Monitor(predictor)
    monitor.update(SCORE, only(Y, IDS < 200), G, ids=IDS, period="May")
    monitor.update(SCORE / 2, None, G, ids=IDS + 400, period="June")
    monitor.update(SCORE, only(Y, (IDS >= 200) & (IDS < 300)), G, ids=IDS, period="May")
    assert (monitor.periods["May"].labelled, len(monitor.periods["May"].recalled)) == (300, 100)
    monitor.update(SCORE / 3, None, G, ids=IDS + 800, period="July")
    with pytest.raises(InputError, match="give it again with all its labels"):
        monitor.add_labels(Y[300:], IDS[300:])
    with pytest.raises(InputError, match="with all its labels"):
        monitor.update(SCORE, only(Y, IDS >= 300), G, ids=IDS, period="May")
    monitor.update(SCORE, Y, G, ids=IDS, period="May")
    assert counts(monitor)[:1] == at_once(predictor)


def test_a_log_s_own_word_for_a_missing_label_is_no_label(predictor, tmp_path):
    monitor, path = Monitor(predictor), tmp_path / "log.csv"
    labels = np.where(IDS < 300, Y.astype(str), "open")
    pl.DataFrame({"p_1": SCORE, "y": labels, "group": G, "month": "May"}).write_csv(path)
    monitor_file(monitor, path, period="month", label="y", options=ReadOptions(missing=["open"]))
    assert counts(monitor) == at_once(predictor, labels=only(Y, IDS < 300))


MONTHS = ["Nov 2026", "Dec 2026", "Jan 2027"]
STEPS = st.tuples(
    st.sampled_from(["whole", "late only", "some rows", "add_labels", "log", "reload"]),
    st.integers(0, 2),
    st.integers(0, 2**16),
)


@pytest.mark.filterwarnings("ignore:rows of one person")
@settings(max_examples=25)
@given(st.lists(STEPS, min_size=2, max_size=9), st.sampled_from(["ids", "tied", "repeats", "none"]))
def test_any_history_ends_with_the_counts_of_one_pass(predictor, steps, kind):
    """``truth`` is the log as it stands. Each step grows a period and gives or turns labels."""
    terms = {"metrics": ["equal_opportunity", "size_parity"], "closeness": 0.5}
    score = SCORE[:90].round(1) if kind == "tied" else SCORE[:90]
    month, ids = np.arange(90) // 30, np.arange(90) % (20 if kind == "repeats" else 70)
    monitor, logged, truth = Monitor(predictor, **terms), np.zeros(90, bool), np.full(90, None)

    def feed(monitor, rows, labels, folder):
        log = {"p_1": score, "y": labels.tolist(), "group": G[:90], "id": ids}
        log = pl.DataFrame(log | {"month": np.array(MONTHS)[month]})
        log[rows].write_csv(path := Path(folder) / "log.csv")
        id_column = None if kind == "none" else "id"
        monitor_file(monitor, path, period="month", label="y", id_column=id_column)

    with tempfile.TemporaryDirectory() as folder:
        for way, period, seed in steps:
            if way == "reload":
                monitor = reloaded(monitor, folder, **terms)
                continue
            random, own = np.random.default_rng(seed), month == period
            by_id = way in ("some rows", "add_labels") and kind in ("ids", "tied")
            new = own & ~logged & (random.random(90) < 0.6) & (way != "add_labels")
            changed = own & (logged | new) & (random.random(90) < 0.4)
            logged |= new
            truth[changed] = random.integers(2, size=changed.sum()).tolist()
            rows, name = random.permutation(np.flatnonzero(own & logged)), MONTHS[period]
            if by_id and len(some := np.flatnonzero(new | changed)):
                try:
                    given = None if way == "add_labels" else score[some]
                    monitor.update(given, truth[some], G[some], ids=ids[some], period=name)
                    continue
                except InputError as error:
                    if "Give the whole period again" not in str(error):
                        raise
            if way == "log" and len(rows):
                feed(monitor, random.permutation(np.flatnonzero(logged)), truth, folder)
            elif len(rows):
                labels = only(truth, changed) if way == "late only" else truth
                own_ids = None if kind == "none" else ids[rows]
                monitor.update(score[rows], labels[rows], G[rows], ids=own_ids, period=name)
        one_pass = Monitor(predictor, **terms)
        if logged.any():
            feed(one_pass, np.flatnonzero(logged), truth, folder)
    assert counts(monitor) == counts(one_pass)
