"""The splits and the shares of delta that the promises rest on.

A simulation sees a leak only where it is large. So each test here changes the rows that must have
no say in some step, and requires that step's result to stay as it was.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hard_populations import Case, shifted_groups

from faircover import conformal_threshold
from faircover.plugin_api import Certifying
from faircover.plugins.strategies.certification import whole_rules
from faircover.plugins.strategies.certification.fixed_sequence import (
    FixedSequence,
    fallback_procedure,
)
from faircover.plugins.strategies.matched import strategy as matched
from faircover.plugins.strategies.matched.ranks import RankPlanner
from faircover.plugins.strategies.matched.rules import RuleList
from faircover.plugins.strategies.matched.shared import SharedThresholds
from faircover.plugins.strategies.tilted import strategy as tilted

PARITY = "demographic_parity"
FOUR = shifted_groups([0.6, 0.4], signal=0.8, rows=12_000)
TWO = shifted_groups([0.6, 0.4], signal=0.5, classes=2, rows=12_000, seed=2)


def parts(case):
    """Distinct rows. With ids, a split depends on nothing else, and so survives a change."""
    return case.population.take(slice(case.rows)), case.population.take(
        slice(case.rows, case.rows + case.unlabelled)
    )


def changed(drawn, among, labels=False):
    """Give the rows that are ``among`` these other probabilities, or other labels."""
    found = []
    for rows in drawn:
        inside = torch.isin(rows.keys, among.keys)
        moved = torch.where(inside[:, None], rows.probabilities.flip(1), rows.probabilities)
        other = torch.where(inside, (rows.labels + 1) % len(rows.classes), rows.labels)
        found.append(
            replace(rows, **{"known_labels": other} if labels else {"probabilities": moved})
        )
    return found


def assert_equal(first, second):
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("strategy", ["certified", "tilted", "tilted:use_groups=true"])
@pytest.mark.parametrize(("rows", "unlabelled"), [(9000, 0), (1000, 10_000), (6000, 2000)])
def test_certifying_rows_choose_neither_the_score_nor_the_tests(spy, strategy, rows, unlabelled):
    case, calls = Case(FOUR, rows, PARITY, 0.1, unlabelled=unlabelled), spy(Certifying, "certify")
    first = case.calibrate(strategy, drawn=parts(case))
    certifying = calls[0][0][2]
    second = case.calibrate(strategy, drawn=changed(parts(case), certifying))
    assert_equal(*([vars(sequence) for sequence in arguments[3]] for arguments, _ in calls))
    tilts = [getattr(predictor.strategy_, "tilt_", "none") for predictor in (first, second)]
    assert tilts[0]
    assert_equal(*tilts)
    assert not first.strategy_.thresholds_.equal(second.strategy_.thresholds_)


@pytest.mark.parametrize("complete", [False, True])
def test_the_labels_that_set_coverage_do_not_fit_the_tilt(spy, complete):
    case = Case(FOUR, 1000, PARITY, 0.1, unlabelled=6000, complete=complete)
    calls = spy(tilted, "_true_scores")
    case.calibrate("tilted", drawn=parts(case))
    case.calibrate("tilted", drawn=changed(parts(case), calls[0][0][1], labels=True))
    assert_equal(*(arguments[0].weights for arguments, _ in calls))


@pytest.mark.parametrize("strategy", ["tilted:use_groups=true", "matched"])
def test_a_complete_population_is_fitted_without_knowing_which_rows_have_labels(spy, strategy):
    case = Case(FOUR, 1000, PARITY, 0.1, unlabelled=2000, complete=True)
    calls = spy(RuleList, "cuts") if strategy == "matched" else spy(tilted, "_true_scores")
    rows, more = parts(case)
    case.calibrate(strategy, drawn=(rows, more))
    covering = rows if strategy == "matched" else calls[0][0][1]
    traded = torch.isin(rows.keys, covering.keys[:300])
    # The split of the labelled rows is held as it was, so that only the trade can matter.
    covering = covering.take(slice(300, None)).joined(more.take(slice(300)))
    teaching = (
        rows.take(~torch.isin(rows.keys, calls[0][0][1].keys)) if strategy != "matched" else None
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tilted, "_teaching_split", lambda _: (teaching, covering))
        labelled = rows.take(~traded).joined(more.take(slice(300)))
        case.calibrate(
            strategy, drawn=(labelled, more.take(slice(300, None)).joined(rows.take(traded)))
        )
    if strategy == "matched":
        assert_equal(*(result for _, result in calls))
    else:
        assert_equal(*(arguments[0].weights for arguments, _ in calls))


@pytest.mark.parametrize("strategy", ["certified", "tilted"])
@pytest.mark.parametrize("unlabelled", [0, 8000])
def test_the_labels_share_delta(spy, strategy, unlabelled):
    calls = spy(FixedSequence, "lowest_certified")
    case = Case(FOUR, 2000, PARITY, 0.1, unlabelled=unlabelled)
    case.calibrate(f"{strategy}:delta=0.07")
    spent = [level * sequence.shares.sum() for (sequence, _, _, level, _), _ in calls]
    assert len(spent) == 4
    assert sum(spent) == pytest.approx(0.07)


def test_a_failed_test_passes_none_of_its_level_on():
    outcomes = np.array([[True, False, True, True, True]])
    (levels,) = fallback_procedure(np.array([0.05, 0, 0, 0.03, 0.02]), lambda s, _: outcomes[:, s])
    assert levels.tolist() == pytest.approx([0.05, 0, 0, 0.03, 0.05])


@pytest.mark.parametrize("strategy", ["certified", "tilted"])
def test_with_unlabelled_rows_the_sets_hold_the_conformal_ones(spy, strategy):
    calls = spy(Certifying, "certify")
    case = Case(FOUR, 1000, PARITY, 0.5, unlabelled=6000)
    predictor = case.calibrate(strategy)
    true_scores = calls[0][0][5]
    assert predictor.strategy_.thresholds_.min() == conformal_threshold(true_scores, 0.1)


@pytest.mark.parametrize("unlabelled", [0, 8000])
def test_rules_for_a_metric_of_the_set_are_fixed_before_they_are_tested(spy, unlabelled):
    case = Case(TWO, 3000, "referral_parity", 0.08, score="lac", unlabelled=unlabelled)
    tests, divisions = spy(whole_rules._Testing, "certified"), spy(whole_rules, "divide")
    families, floors = spy(whole_rules, "last_miss"), spy(whole_rules, "_covering_rule")
    predictor = case.calibrate("certified:delta=0.07", drawn=parts(case))
    assert predictor.summary().coverage_rows == len(divisions[0][1].picking)
    (testing, rules, levels, _), passed = tests[0]
    assert levels.sum() == pytest.approx(0.07)
    deployed = predictor.strategy_.thresholds_.numpy()
    assert any((rules[index] == deployed).all() for index in passed)
    assert (rules >= floors[0][1]).all()

    case.calibrate("certified:delta=0.07", drawn=changed(parts(case), testing.rows))
    assert_equal(*(arguments[1:3] for arguments, _ in tests))
    case.calibrate("certified", drawn=changed(parts(case), divisions[0][1].picking))
    assert_equal(families[0][0][0], families[2][0][0])
    assert len(families[0][0][1]) == len(divisions[0][1].picking)


@pytest.mark.parametrize(
    "case",
    [
        Case(FOUR, 4000, PARITY, 0.1),
        Case(FOUR, 1000, PARITY, 0.1, unlabelled=8000),
        Case(FOUR, 10_000, "equal_opportunity", 0.15),
        Case(TWO, 4000, "referral_parity", 0.1, score="lac"),
    ],
    ids=["parity", "unlabelled", "opportunity", "referrals"],
)
def test_ranks_ignore_the_ranked_scores_and_rules_ignore_the_picking_rows(spy, case):
    plans, lists, divisions = (
        spy(RankPlanner, "plan"),
        spy(RuleList, "cuts"),
        spy(matched, "divide"),
    )
    picks = spy(matched, "_covering")
    summary = case.calibrate("matched:delta=0.07", drawn=parts(case)).summary()
    first, (_, ranking, picking) = list(plans), divisions[0][1]
    # The lists at the top are one event, and so are those at the bottom.
    events = {
        (control, entry.kind, index * (entry.kind == "inner"), entry.level)
        for control, (_, planned) in enumerate(first)
        for index, entry in enumerate(planned)
    }
    assert 0.03 < sum(level for *_, level in events) <= 0.07 + 1e-12
    for (planner, _), planned in first:
        assert all(planner._chance(e.ranks) <= e.level for e in planned if e.kind == "inner")
    # A monitor takes its floor from this count.
    assert summary.coverage_rows == len(picks[0][0][1].labels) == len(picking)

    case.calibrate("matched:delta=0.07", drawn=changed(parts(case), ranking))
    ranks = [[vars(entry) for entry in planned] for _, planned in plans]
    assert_equal(ranks[: len(first)], ranks[len(first) :])
    case.calibrate("matched:delta=0.07", drawn=changed(parts(case), picking))
    assert_equal(lists[0][1], lists[2][1])


def test_a_shared_threshold_is_planned_without_the_rows_that_test_it_and_shares_delta(spy):
    case = Case(shifted_groups([0.5, 0.5], 0, classes=2), 6000, "referral_parity", 0.1, score="lac")
    tests, plans = spy(SharedThresholds, "passed"), spy(RankPlanner, "plan")
    divisions = spy(matched, "divide")
    case.calibrate("matched:delta=0.07", drawn=parts(case))
    (_, thresholds, cells, level), passed = tests[0]
    assert len(passed)
    assert level + plans[0][0][1] == pytest.approx(0.07)
    ranking = divisions[0][1][1]
    assert sum(map(len, cells)) == len(ranking)

    rows, more = parts(case)
    blurred = torch.where(torch.isin(rows.keys, ranking.keys)[:, None], 0.5, rows.probabilities)
    case.calibrate("matched:delta=0.07", drawn=(replace(rows, probabilities=blurred), more))
    assert_equal(thresholds, tests[1][0][1])


def test_the_picking_rows_do_not_decide_whether_they_are_needed(spy):
    case = Case(shifted_groups([0.95, 0.05], 0.5, classes=3), 1500, "equal_opportunity", 0.1)
    decisions, divisions = spy(matched, "only_top_fits"), spy(matched, "divide")
    case.calibrate("matched", drawn=parts(case))
    ((_, deciding, *_), at_top), picking = decisions[0], divisions[0][1][2]
    assert at_top
    assert not torch.isin(deciding.keys, picking.keys).any()
