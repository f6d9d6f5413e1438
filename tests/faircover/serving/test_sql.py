"""The exported query gives the sets and decisions of ``predict``, in real databases."""

# ruff: noqa: RUF001

import sqlite3
import unicodedata
from dataclasses import dataclass, replace
from decimal import Decimal

import databases as servers
import numpy as np
import pandas as pd
import psycopg
import pytest
import sqlglot
from hypothesis import example, given, settings
from hypothesis import strategies as st
from simulated import draw, scores, warning_codes

from faircover import ConformalPredictor, InputError, to_sql
from faircover.core.data.columns import as_text, fold, is_marker
from faircover.plugins.scores.lac import LAC
from faircover.serving.sql_text import DIALECTS

PARITY = {"metric": "demographic_parity", "closeness": 0.2}


@pytest.fixture(scope="module")
def databases():
    with servers.embedded() as embedded, servers.postgres() as server:
        yield [*embedded, *filter(None, [server])]


@pytest.fixture
def postgres(databases):
    if databases[-1].dialect != "postgres":
        pytest.skip("needs PostgreSQL")
    return databases[-1]


def results(databases, predictor, columns, kinds=None, both=True):
    """From each database, with no dialect and, if ``both``, with its own."""
    plain = to_sql(predictor)
    for database in databases:
        for dialect in (None, database.dialect)[: 1 + both]:
            sql = to_sql(predictor, dialect=dialect) if dialect else plain
            # As it comes back from a file that is read as text.
            sql = sql.replace("\r\n", "\n").replace("\r", "\n")
            yield (database.dialect, dialect), database.run(sql, columns, kinds)


def assert_same(databases, predictor, table, groups, columns, kinds=None, both=True):
    """``columns`` may hold the groups too, in the form in which the database gets them."""
    served = predictor.serve(table, groups)
    for who, found in results(databases, predictor, (groups or {}) | columns, kinds, both):
        sets = np.array([found[f"in_{name}"] for name in predictor.classes_]).T
        assert (sets == served.sets).all(), who
        assert list(found["decision"]) == served.decisions.tolist(), who
        assert list(found["set_size"]) == served.sets.sum(axis=1).tolist(), who
        assert [r is None for r in found["reason"]] == [r is None for r in served.reasons], who
    return served


def calibrated(*inputs, **settings):
    with warning_codes():
        return ConformalPredictor(**settings).calibrate(*inputs)


@pytest.mark.parametrize("kind", ["distinct", "tied", "logits"])
@pytest.mark.parametrize(
    ("score", "strategy"),
    [
        ("lac", "conditional"),
        ("lac", "certified"),
        ("lac:nonempty=true", "per_group:by_class=true"),
        ("aps:randomized=false", "per_class"),
        ("aps:crossing=true", "per_group"),
        ("raps:randomized=false,nonempty=true,penalty=0.07", "marginal"),
        ("saps:randomized=false", "fair_classwise"),
    ],
)
def test_many_classes_on_the_very_rows_that_set_the_thresholds(databases, kind, score, strategy):
    p, y, g = draw(800)
    table = {
        "distinct": p,
        "tied": np.random.default_rng(0).multinomial(40, p) / 40,
        "logits": np.log(p) + 3,
    }[kind]
    terms = PARITY if strategy in ("certified", "fair_classwise") else {}
    predictor = calibrated(
        table,
        y,
        {"sex": g},
        alpha=0.3,
        score=score,
        strategy=strategy,
        logits=kind == "logits",
        **terms,
    )
    table = table.astype(np.float32).astype(float) if kind == "tied" else table
    columns = {f"p_{k}": table[:, k] for k in range(4)}
    both = score.startswith("raps")  # its formula has every operation
    served = assert_same(databases, predictor, table, {"sex": g}, columns, both=both)
    assert 1 < served.sets.sum(axis=1).mean() < 4


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("strategy", ["marginal", "per_group", "matched"])
def test_one_score_at_and_beside_each_cut_off_by_band(databases, logits, strategy):
    score, y, sex = scores(9000)
    score = np.log(score / (1 - score)) if logits else score
    groups = {"sex": sex, "age": 18.0 + np.arange(9000) % 45}
    terms = {"metric": "referral_parity", "closeness": 0.15} if strategy == "matched" else {}
    predictor = calibrated(
        score, y, groups, strategy=strategy, logits=logits, bands={"age": [40.5]}, **terms
    )
    cuts = [cut for own in predictor.summary().cutoffs.values() for cut in own.values() if cut]
    near = np.concatenate([cut + np.arange(-9, 10) * np.spacing(cut) for cut in cuts])
    new = np.concatenate([near, [0.0, 1.0, 1.0005, 7.0, np.nan, np.inf]]).repeat(8)
    groups = {
        "sex": np.resize(["f", " M"], len(new)),
        "age": np.resize([40.5, 40.5, 40.49, 40.49], len(new)),
    }
    groups["sex"] = np.where(np.arange(len(new)) % 8 == 7, "other", groups["sex"]).astype(object)
    groups["sex"][5::16], groups["age"] = (
        None,
        np.where(np.arange(len(new)) % 16 == 6, None, groups["age"]),
    )
    served = assert_same(
        databases, predictor, new, groups, {"p_1": np.where(np.isnan(new), None, new)}
    )
    assert set(served.decisions) == {"0", "1", None}


def test_names_stay_text(databases):
    p, y, g = draw(1000, classes=2)
    classes = ['no"; DROP TABLE input; --', "it's */ yes"]
    groups = {
        'a "b"': np.where(g == "a", "O'Neil \\", "Östlich"),
        "code": np.arange(1000) % 2,
        "flag": y > 2,
    }
    predictor = calibrated(
        p, np.array(classes)[y], groups, score="lac", strategy="per_group", classes=classes
    )
    groups["code"] = groups["code"] * 1.0
    served = assert_same(
        databases, predictor, p, groups, {f"p_{name}": p[:, k] for k, name in enumerate(classes)}
    )
    assert not any(served.reasons)


PROBES = np.linspace(0.0125, 0.9875, 14)


def by_group(values, **settings):
    """A predictor whose sets on ``PROBES`` tell the groups of up to six ``values`` apart."""
    place = np.arange(40 * len(values)) // 40
    labels = np.arange(len(place)) % 2
    miss = 0.06 + 0.075 * place + np.random.default_rng(0).uniform(0, 0.001, len(place))
    groups = {"g": values[place] if isinstance(values, np.ndarray) else [values[n] for n in place]}
    score = np.where(labels, 1 - miss, miss)
    return calibrated(score, labels, groups, strategy="per_group", **settings)


def probed(values):
    """Each value beside each probe."""
    column = values if isinstance(values, np.ndarray) else np.array(values, object)
    return np.tile(PROBES, len(values)), column.repeat(len(PROBES))


def assert_groups_agree(databases, predictor, values, kind, stored=None):
    score, groups = probed(values)
    cells = probed(values if stored is None else stored)[1].tolist()
    columns = {"p_1": score, "g": cells}
    return assert_same(databases, predictor, score, {"g": groups}, columns, {"g": kind})


@pytest.mark.parametrize(
    ("known", "also", "unseen", "kind"),
    [
        (["İstanbul", "istanbul", "ıspanak"], ["İSTANBUL\r", "ISTANBUL"], ["ispanak"], "TEXT"),
        (["izmir", "e", "Straße"], ["STRASSE", " E\xa0"], ["İzmir", "é", "ızmir"], "TEXT"),
        (["men\r", "a\r\nb", "女\u3000"], ["\tMen\r\n", "A   b"], ["men\x1a", "ab"], "TEXT"),
        (["1.1", "1.10", "01", "1"], ["1.00", "1,0"], ["1.100", "1.000", "001"], "TEXT"),
        (["1.1", "2"], [], ["1.10", "2.000", "02"], "TEXT"),
        ([1, 2, 10], [], [1.5, 0, None], "DECIMAL(4,2)"),
        ([1, 0.5, 1.25], [], [1.249, 0.501], "DECIMAL(6,3)"),
        ([1, 1.25], [], [1.3, 1.2], "DECIMAL(4,1)"),
        ([0.1 + 0.2, 0.3, 1e15, 1e-5], [], [0.1], "DOUBLE PRECISION"),
        ([True, False], [], [None], "BOOLEAN"),
    ],
)
def test_groups_that_databases_write_in_their_own_way(databases, known, also, unseen, kind):
    predictor = by_group(known)
    known = known[:1] if kind == "DECIMAL(4,1)" else known  # it cannot hold the other
    served = assert_groups_agree(databases, predictor, [*known, *also, *unseen], kind)
    unread = [reason is not None for reason in served.reasons[:: len(PROBES)]]
    assert unread == [False] * len(known + also) + [True] * len(unseen)


@pytest.mark.parametrize(
    ("known", "served", "kind"),
    [
        ([True, False], [1, 0], "INTEGER"),
        ([1, 0], [True, False], "BOOLEAN"),
        ([Decimal("1.50"), Decimal("2.00")], [1.5, 2.0], "DOUBLE PRECISION"),
        (np.float32([0.7, 0.1]), np.float32([0.7, 0.1]), "FLOAT4"),
    ],
)
def test_a_group_is_found_in_a_column_of_another_type(databases, known, served, kind):
    predictor = by_group(known)
    found = assert_groups_agree(databases, predictor, known, kind, served)
    assert not any(found.reasons)
    if not isinstance(known[0], Decimal):
        score, groups = probed(np.array(served).tolist())
        assert (predictor.predict(score, {"g": groups}) == found.sets).all()


NAMES = st.text("aiIİıßσΣςéÉДд女 '\\%_1.\u0301\t", min_size=1, max_size=4)
SPACES = st.text(" \t\r\n\xa0", max_size=2)
SLIPS = [str.upper, str.lower, str.title, str.swapcase, lambda text: text + "\u2003"]
SLIPS += [lambda text: unicodedata.normalize("NFD", text), lambda text: text.replace("i", "İ")]


def key(name):
    return fold(as_text(name) or "")


@settings(max_examples=10)
@given(
    st.lists(
        NAMES.filter(lambda name: key(name) and not is_marker(name)),
        min_size=2,
        max_size=6,
        unique_by=key,
    ),
    SPACES,
    SPACES,
)
def test_any_text_gets_its_own_group_or_is_referred(databases, names, before, after):
    known = [before + name + after for name in names]
    predictor = by_group(known)
    score, groups = probed([*known, *(slip(name) for name in names for slip in SLIPS)])
    served = predictor.serve(score, {"g": groups})
    for who, found in results(databases, predictor, {"p_1": score, "g": groups}):
        sets = np.array([found["in_0"], found["in_1"]], bool).T
        read = np.array([reason is None for reason in found["reason"]])
        assert read[: len(known) * len(PROBES)].all(), who
        assert (sets[read] == served.sets[read]).all(), who
        assert not any(served.reasons[read]), who
        assert sets[~read].all(), who


TYPES = {
    "INTEGER": int,
    "DECIMAL(7,3)": lambda number: number / 8,
    "DOUBLE PRECISION": lambda number: number / 7,
    "FLOAT4": lambda number: np.float32(number / 10),
    "TEXT": lambda number: f"{number / 10}\r",
}


@pytest.mark.parametrize("kind", TYPES)
@settings(max_examples=2)
@given(st.lists(st.integers(-30, 30), min_size=3, max_size=6, unique=True), st.booleans())
@example([0, 7, 2], True)
def test_any_number_gets_its_own_group_or_band(databases, kind, numbers, cut):
    known, near = (np.array(list(map(TYPES[kind], own))) for own in (numbers, range(-31, 32, 3)))
    # An edge as it is written, and one as the double that a float32 equals.
    edges = sorted({float(str(known[1])), float(known[2])})
    predictor = by_group(known, bands={"g": edges} if cut else None)
    served = assert_groups_agree(databases, predictor, np.concatenate([known, near]), kind)
    assert not any(served.reasons[: len(known) * len(PROBES)])


def test_a_float32_at_a_bands_edge_stays_there_as_a_double():
    predictor, edge = by_group([0.5, 0.8], bands={"g": [0.7]}), np.float32([0.7])
    forms = (0.7, edge, edge.astype(float), 0.69999999)
    sets = [[predictor.predict(float(p), form).tolist() for p in PROBES] for form in forms]
    assert sets[0] == sets[1] == sets[2] != sets[3]


@pytest.mark.parametrize("first", [np.float32, np.float64])
@pytest.mark.parametrize(("then", "kind"), [(np.float32, "FLOAT4"), (np.float64, "DECIMAL(3,2)")])
def test_tied_scores_stay_tied_at_another_precision(databases, first, then, kind):
    score, y, sex = scores(3000)
    levels = np.arange(10) / 10 + 0.05
    tied = levels[(score * 10).astype(int)].astype(first)
    predictor = calibrated(tied, y, {"sex": sex}, alpha=0.15, strategy="per_group")
    new, groups = levels.round(2).repeat(2).astype(then), {"sex": ["f", "m"] * 10}
    served = assert_same(databases, predictor, new, groups, {"p_1": new.tolist()}, {"p_1": kind})
    assert (served.sets == predictor.predict(levels.repeat(2).astype(first), groups)).all()


def test_text_among_the_scores_is_referred_and_aborts_nothing(databases):
    predictor = by_group([20, 30], bands={"g": [25]})
    good = ["0.99", " .01\r", "1", "1E-3", "+9.9e-1", "0."]
    bad = [
        "NA",
        "",
        ".",
        "e5",
        "1e",
        "1e+",
        "-",
        "--1",
        "0..5",
        "0.5.1",
        "0.5x",
        "0-1",
        "NaN",
        "inf",
    ]
    cells = ["0.99"] * len(good + bad)
    for name, other in (("p_1", {"g": ["20"] * len(cells)}), ("g", {"p_1": cells})):
        for who, found in results(databases, predictor, {name: good + bad} | other):
            assert [r is None for r in found["reason"]] == [c in good for c in good + bad], who
            assert set(found["set_size"][len(good) :]) == {2}, who


def test_an_absent_column_is_not_taken_for_text(databases):
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        databases[0].run(to_sql(calibrated(*scores(1000)[:2])), {"score": [0.5]})


def test_postgres_finds_a_mixed_case_name_whether_or_not_it_was_quoted(postgres):
    p, y, g = draw(600, classes=3)
    classes = ["Mid", "Low", "High"]
    frame = pd.DataFrame(p, columns=[f"p_{name}" for name in classes])
    predictor = calibrated(
        frame, np.array(classes)[y], {"Sex": g}, score="lac", strategy="per_group"
    )
    sql = to_sql(predictor, table="Public.Input", dialect="postgresql")
    columns, low = dict(frame.items()), predictor.classes_.index("Low")
    for quote in (True, False):
        found = postgres.run(sql, columns | {"Sex": g}, quote=quote)
        assert list(found["in_Low"]) == predictor.predict(frame, g)[:, low].tolist()
    with pytest.raises(psycopg.Error, match="no column Sex"):
        postgres.run(sql, columns)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_parses_and_keeps_its_text(dialect):
    sql = to_sql(by_group(["O'Neil \\", "é"]), table="Bank.Loans", dialect=dialect)
    tree = sqlglot.parse_one(sql, dialect)
    texts = {node.this for node in tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert {"O'Neil \\", "é"} <= texts
    assert "\r" not in sql
    assert ('"BANK"."LOANS"' in sql) == (dialect == "snowflake")


def test_groups_are_named_in_any_order_and_with_their_bands():
    score, y, sex = scores(2000)
    groups = {"sex": sex, "age": np.arange(2000) % 60}
    predictor = calibrated(score, y, groups, strategy="per_group", bands={"age": [25, 40]})
    sql = to_sql(predictor)
    for names in (["sex", "age:25,40"], ["age:25,40", "sex"], ["age", "sex"]):
        assert to_sql(predictor, groups=names) == sql
    assert to_sql(predictor, groups=["years:25,40", "sex"]) == sql.replace('"age"', '"years"')
    with pytest.raises(InputError, match="other bands of 'age': 25, 40"):
        to_sql(predictor, groups=["sex", "age:30"])
    with pytest.raises(InputError, match="one of bigquery, "):
        to_sql(predictor, dialect="dbase")


def test_a_void_promise_is_repeated_at_each_export_and_in_the_query(databases):
    predictor = by_group(["a", "b"])
    assert to_sql(predictor).startswith("SELECT")
    fitted, reason = predictor.calibration_, "the id 'x\r\nDROP */' repeats"
    predictor._calibration = replace(fitted, summary=fitted.summary | {"void": [reason]})
    for database in databases:
        with warning_codes() as codes:
            sql = to_sql(predictor, dialect=database.dialect)
        assert codes == ["void_promise"]
        assert sql.startswith("-- Warning: this predictor's promise may not hold")
        found = database.run(f"SELECT * FROM ({sql}) AS d", {"p_1": [0.99], "g": ["a"]})
        assert found["decision"] == ("1",)


@dataclass(kw_only=True)
class Squared(LAC):
    def __call__(self, rows):
        return super().__call__(rows) ** 2


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"score": "aps"}, "random draw"),
        ({"score": "lac", "strategy": "tilted", **PARITY, "closeness": 0.1}, "table of thresholds"),
        ({"score": Squared()}, "other sets than predict"),
    ],
)
def test_other_rules_are_refused_with_the_reason(settings, reason):
    with pytest.raises(InputError, match=reason):
        to_sql(calibrated(*draw(4000), **settings))


def test_a_table_may_have_columns_with_the_names_of_the_results(databases):
    score, y, _ = scores(500)
    predictor = calibrated(score, y)
    own = {"reason": ["car"] * 500, "Decision": ["old"] * 500, "in_1": [1] * 500}
    query = f"SELECT place, in_1, decision, reason FROM ({to_sql(predictor, probability='s')})"
    for database in databases[:2]:
        found = database.run(query, {"s": score} | own)
        assert list(found["decision"]) == predictor.decide(score).tolist()
        assert list(found["in_1"]) == predictor.predict(score)[:, 1].tolist()
        assert set(found["reason"]) == {None}
