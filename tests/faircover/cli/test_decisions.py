"""A lender's commands, from one score to SQL and a monitor."""

import sqlite3
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from simulated import scores

CALIBRATE = (
    "calibrate loans.csv --label repaid --probability score --group sex --strategy matched "
    "--metric referral_parity --closeness 0.1 --out p.json"
)
MONITOR = "monitor log.csv --predictor p.json --period month --label repaid --state s.json --json"


def loans(rows, seed):
    score, repaid, sex = scores(rows, seed)
    return pl.DataFrame({"score": score, "repaid": np.where(repaid, "yes", "no"), "sex": sex})


@pytest.fixture
def lender(cli):
    loans(4000, 0).write_csv("loans.csv")
    loans(4000, 1).write_csv("later.csv")
    assert cli(CALIBRATE).status == 0
    assert cli("predict p.json later.csv --decisions --out decided.csv").status == 0
    return cli


@pytest.mark.parametrize(("mark", "flag"), [(None, ""), ("review", "--refer-value review")])
def test_a_column_of_decisions_is_audited_as_its_sets_are(lender, mark, flag):
    table = pl.read_csv("decided.csv")
    outcome = table["decision"].fill_null(mark) if mark else table["decision"]
    table.select("sex", outcome=outcome).write_csv("outcomes.csv")
    terms = "--group sex --metric decision_ratio --closeness 0.2 --positive-label yes --json"
    found = lender(f"audit outcomes.csv --decision-column outcome {flag} {terms}")
    assert found.status == 1
    assert found.json["metrics"] == lender(f"audit decided.csv {terms}").json["metrics"]
    assert found.json["referral_share"] == table["decision"].null_count() / 4000 > 0


@pytest.mark.parametrize("flag", ["", "--refer-value U/W"])
@pytest.mark.parametrize("denials", ["no", "UW"])
def test_an_unknown_word_for_a_referral_is_refused(lender, flag, denials):
    outcome = pl.col("decision").fill_null("UW").replace("no", denials)
    pl.read_csv("decided.csv").select("sex", outcome=outcome).write_csv("outcomes.csv")
    audit = "audit outcomes.csv --decision-column outcome --group sex --max-referral 0.01"
    refused = lender(f"{audit} {flag}")
    assert (refused.status, "--refer-value" in refused.err) == (2, True)
    assert lender(f"{audit} --refer-value UW --class yes --class no").status == 1


def test_decisions_of_which_none_is_a_denial_can_be_audited(lender):
    pl.read_csv("decided.csv").select("sex", d=pl.col("decision").replace("no", None)).write_csv(
        "d.csv"
    )
    assert lender("audit d.csv --decision-column d --group sex --json").json["classes"] == [
        "no",
        "yes",
    ]


def test_a_second_word_for_a_referral_is_no_class(lender):
    word = pl.when(pl.col("sex") == "f").then(pl.lit("UW")).otherwise(pl.lit("review"))
    pl.read_csv("decided.csv").select("sex", d=pl.col("decision").fill_null(word)).write_csv(
        "d.csv"
    )
    audit = "audit d.csv --decision-column d --group sex --refer-value review"
    assert [lender(line).status for line in (audit, f"{audit} --refer-value UW")] == [2, 0]


def test_a_row_without_its_group_is_refused_with_a_remedy_that_works(lender):
    Path("rows.csv").write_text("score,sex\n0.9,f\n0.9,\n")
    assert "--on-bad-row" in lender("predict p.json rows.csv --out out.csv").err
    assert lender("predict p.json rows.csv --out out.csv --on-bad-row refer").status == 0


def test_a_label_that_is_no_decision_is_refused_until_it_is_named(lender):
    random = np.random.default_rng(0)
    sex, label = random.choice(["f", "m"], 4000), random.integers(2, size=4000)
    decision = np.where(random.random(4000) < np.where(sex == "f", 0.4, 0), 0, label)
    label[::3] = -1
    pl.DataFrame({"sex": sex, "y": label, "d": decision}).write_csv("coded.csv")
    audit = "audit coded.csv --decision-column d --label y --group sex --json"
    audit += " --metric equal_opportunity --positive-label 1 --closeness 0.1"
    refused, named = lender(audit), lender(f"{audit} --missing -1")
    assert (refused.status, "--missing" in refused.err) == (2, True)
    assert (named.status, named.json["classes"]) == (1, ["0", "1"])


@pytest.mark.parametrize("edited", ["decision", "in_yes", "decision alone"])
def test_the_user_says_which_to_judge_where_file_and_predictor_differ(lender, edited):
    table, women = pl.read_csv("decided.csv"), pl.col("sex") == "f"
    if edited == "in_yes":
        table = table.drop("decision").with_columns(
            in_no=pl.col("in_no") | women.cast(int), in_yes=pl.col("in_yes") | women.cast(int)
        )
    else:
        table = table.with_columns(decision=pl.when(~women).then("decision"))
    table.drop(["in_no", "in_yes"] if edited == "decision alone" else []).write_csv("edited.csv")
    audit = "--label repaid --predictor p.json --closeness 0.2"
    refused = lender(f"audit edited.csv {audit}")
    assert (refused.status, "--judge" in refused.err) == (2, True)
    judged = [lender(f"audit edited.csv {audit} --judge {who}") for who in ("file", "predictor")]
    assert [found.status for found in judged] == [1, 0]
    assert lender(f"audit decided.csv {audit}").status == 0


def test_no_pass_for_the_calibration_file_copies_or_full_sets(lender):
    audit = "--label repaid --group sex --metric referral_parity --closeness 0.5 --json"
    decided = pl.read_csv("decided.csv")
    pl.concat([decided.head(40)] * 50).write_csv("copies.csv")
    decided.with_columns(in_no=1, in_yes=1).write_csv("full.csv")
    for given, doubt in (
        ("loans.csv --predictor p.json", "reused_rows"),
        ("copies.csv --predictor p.json", "repeated_rows"),
        ("copies.csv", "repeated_rows"),
        ("full.csv", "full_sets"),
    ):
        found = lender(f"audit {given} {audit} --html page.html")
        assert (found.status, doubt in found.json["doubts"]) == (3, True)
        assert "Inconclusive: " in Path("page.html").read_text("utf-8")
    assert lender(f"audit full.csv {audit} --accept-hollow").status == 0
    assert lender(f"audit copies.csv {audit} --accept-hollow").status == 3


def test_the_calibration_file_is_recognised_where_people_have_many_rows(lender):
    loans(6000, 0).with_columns(person=pl.int_range(6000) % 300).write_csv("people.csv")
    given = "people.csv --label repaid --group sex"
    assert (
        lender(f"calibrate {given} --probability score --id person --out q.json --json").json[
            "rows"
        ]
        == 300
    )
    assert "reused_rows" in lender(f"audit {given} --predictor q.json --json").json["warning_codes"]


def test_the_user_names_the_words_that_are_missing_and_those_that_are_not(lender):
    row = pl.int_range(4000) % 10
    for name, seed in (("old", 0), ("new", 1)):
        sex = pl.when(row == 0).then(pl.lit("NA")).when(row == 1).then(pl.lit("Unknown"))
        repaid = pl.when(row == 2).then(pl.lit("\\N" if seed else "no")).otherwise("repaid")
        loans(4000, seed).with_columns(sex=sex.otherwise("sex"), repaid=repaid).write_csv(
            f"{name}.csv"
        )
    calibrate = (
        "calibrate old.csv --label repaid --probability score --group sex --out q.json --json"
    )
    refused = lender(calibrate)
    assert (refused.status, "--not-missing" in refused.err) == (2, True)
    assert "has 'unknown'" in lender(f"{calibrate} --missing NA --missing Unkown").err
    skip = "--missing unknown --missing-group skip"
    assert lender(f"{calibrate} {skip}").status == 2
    assert list(lender(f"{calibrate} {skip} --missing NA").json["groups"]) == ["f", "m"]
    kept = lender(f"{calibrate} {skip} --not-missing NA --strategy per_group")
    assert list(kept.json["groups"]) == ["f", "m", "NA"]
    report = lender("audit new.csv --label repaid --predictor q.json --missing unknown --json").json
    assert (list(report["groups"]), report["labelled_rows"]) == (["f", "m", "NA"], 3200)


@pytest.mark.parametrize(
    "twice",
    [
        "--closeness 0.1 --closeness 0.5",
        "--closeness referral_parity=0.1 --closeness referral_parity=0.5",
        "--min-coverage 0.99 --min-coverage 0.5",
    ],
)
def test_an_option_that_would_be_overruled_is_refused(cli, twice):
    refused = cli(f"audit held.csv --group sex --metric referral_parity {twice}")
    assert (refused.status, "once" in refused.err) == (2, True)


def test_swapped_classes_fail_the_floor_on_coverage(lender):
    loans(4000, 1).with_columns(score=1 - pl.col("score")).write_csv("swapped.csv")
    gate = "--label repaid --predictor p.json --min-coverage 0.8 --closeness 0.3"
    assert [lender(f"audit {name}.csv {gate}").status for name in ("later", "swapped")] == [0, 1]


def test_the_exported_query_decides_as_predict_does(lender):
    exported, table = lender("export p.json --format sql"), pl.read_csv("decided.csv")
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE input (score REAL, sex TEXT)")
    database.executemany("INSERT INTO input VALUES (?, ?)", table.select("score", "sex").rows())
    cursor = database.execute(exported.out)
    column = [name for name, *_ in cursor.description].index("decision")
    assert [row[column] for row in cursor] == table["decision"].to_list()
    database.close()


def test_a_rule_with_a_draw_is_not_exported(cli):
    cli("calibrate held.csv --label label --out p.json")
    refused = cli("export p.json")
    assert (refused.status, refused.out) == (2, "")
    assert "draw" in refused.err


def test_the_monitor_keeps_its_state_and_its_alarm(lender):
    months = [loans(1000, 10 + n).with_columns(month=pl.lit(f"2026-0{n}")) for n in (1, 2, 3)]
    months[2] = months[2].with_columns(score=1 - pl.col("score"))
    pl.concat(months[:2]).write_csv("log.csv")
    first, again = lender(MONITOR), lender(MONITOR)
    assert (first.status, first.json["status"], len(first.json["periods"])) == (0, "quiet", 2)
    assert again.json == first.json
    months[2].write_csv("log.csv")
    for found in (lender(MONITOR), lender(f"{MONITOR} --html trend.html")):
        assert (found.status, len(found.json["periods"])) == (1, 3)
        assert found.json["alarms"][0]["since"] == "2026-03"


def test_unlabelled_rows_come_from_a_file(lender):
    loans(4000, 1).drop("repaid").write_csv("rest.csv")
    summary = lender(f"{CALIBRATE} --unlabelled rest.csv --complete --json").json
    assert summary["claim"]["gap"] == "complete"
    counted = lender("audit rest.csv --predictor p.json --json").json["metrics"]["referral_parity"]
    assert counted["gap"] == pytest.approx(summary["counted_gap"])
    assert counted["gap"] <= 0.1


def test_compare_leaves_a_strategy_out_only_at_the_closeness_that_fails(lender):
    found = lender(
        "compare loans.csv --label repaid --probability score --group sex --metric decision_ratio "
        "--positive-label yes --strategy matched --closeness 0.01 --closeness 0.5 --splits 1 --json"
    ).json
    assert [result["closeness"] for result in found["results"]] == [0.5]
    assert [item["closeness"] for item in found["skipped"]] == [0.01]


def test_compare_plans_for_each_number_of_rows(cli, tmp_path):
    found = cli(
        "compare held.csv --label label --group sex --metric demographic_parity --closeness 0.1 "
        "--strategy matched --rows 300 --rows 6000 --splits 2 --plot rows.png --json"
    )
    few, many = (r for r in found.json["results"] if r["strategy"] == "matched")
    assert (few["rows"], many["rows"]) == (300, 6000)
    assert few["mean_size"] > many["mean_size"]
    assert (tmp_path / "rows.png").stat().st_size
