import csv

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faircover.auditing.auditor import audit
from faircover.core.errors import InputError
from faircover.files.auditing import audit_file
from faircover.files.columns.sets import read_lists
from faircover.files.formats.suffixes import open_table

NUMBERS, WORDS = ["0", "1", "2"], ["cat", "red fox", "dog"]
# One group's sets hold the last two classes together, which a misread set would hide.
SETS = [[0], [1], [2], [], [1, 2], [1, 2], [1, 2], [0, 1, 2]] * 5
GROUPS = list("ffffmmmm") * 5
STYLES = {
    "space": " ".join,
    ",": ", ".join,
    ";": ";".join,
    "+": "+".join,
    "/": "/".join,
    " or ": " or ".join,
    "|": lambda names: "{" + "|".join(names) + "}",
    ", ": str,
    " ": lambda names: str(np.array(names)),
}


def table(path, cells, labels, groups=None):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(cells, labels, groups or "fm" * len(cells), strict=False)
        csv.writer(file).writerows([("s", "y", "g"), *rows])
    return path


def audited(path, **arguments):
    return audit_file(path, label="y", groups=["g"], set_column="s", **arguments).to_dict()


@pytest.mark.parametrize("classes", [NUMBERS, WORDS])
@pytest.mark.parametrize("joiner", STYLES)
def test_another_joiner_gives_the_right_sets_or_an_error(tmp_path, classes, joiner):
    labels = (classes * 14)[:40]
    cells = [STYLES[joiner]([classes[k] for k in members]) for members in SETS]
    path = table(tmp_path / "t.csv", cells, labels, GROUPS)
    with pytest.raises(InputError, match=r"line \d+: .*--set-joiner"):
        audited(path)
    if classes is WORDS and joiner in ("space", " "):
        with pytest.raises(InputError, match="'red fox' holds the joiner"):
            audited(path, set_joiner=joiner)
        return
    sets = [[k in members for k in range(3)] for members in SETS]
    expected = audit(sets, labels, GROUPS, classes=classes).to_dict()
    found = audited(path, set_joiner=joiner)
    for key in ("rows", "coverage", "mean_size"):
        assert [g[key] for g in found["groups"].values()] == [
            g[key] for g in expected["groups"].values()
        ]


@pytest.mark.parametrize(
    ("cells", "labels", "message"),
    [
        (["1", "0", "0.8"], "010", "line 4: '0.8' .* no row's label"),
        (["1", "0", "1.0|2e-3"], "010", "no row's label"),
        (["a", "b", "80%"], "aba", "no row's label"),
        (["a", "b", "a:0.8"], "aba", "--set-joiner"),
        (["1", "2", "12"], "121", "--set-joiner"),
        (["1", "2", "1 7"], "121", "--set-joiner"),
        (["1", "2", "refer"], "121", "no row's label"),
        (["a", "b", "NA"], "aba", "empty set"),
        (["a", "b", *["review"] * 10], "ab" * 6, "no row's label"),
        (["0", "1", "0|2"], "123", "the same names"),
        (["0", "1", "1,0"], "011", "two labels, or one with a decimal comma"),
        (["1|0|0", "0|1|0", "1|1|0"], "010", "a 0 or 1 for each class"),
    ],
)
def test_other_text_does_not_become_a_class(tmp_path, cells, labels, message):
    with pytest.raises(InputError, match=message):
        audited(table(tmp_path / "t.csv", cells, labels))


@pytest.mark.parametrize(
    "classes",
    [
        ["low", "high", "low-high"],
        ["0.5", "1", "1.5"],
        ["(0, 5]", "(5, 9]", "none"],
        ["0", "1", "01"],
    ],
)
def test_odd_classes_raise_no_alarm(tmp_path, classes):
    path = table(tmp_path / "t.csv", [*classes, "|".join(classes)], classes * 2)
    assert audited(path)["mean_size"] == 1.5


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "2", "1|3+"], "121"),
        (["1", "2", "7"], "121"),
        (["high", "low", "very high"], ["high", "low", "low"]),
        (["high", "low", "low|low-high"], ["high", "low", "low"]),
    ],
)
def test_a_class_that_is_no_rows_label_counts_once_it_is_named(tmp_path, cells, labels):
    path, classes = (
        table(tmp_path / "t.csv", cells, labels),
        sorted(set("|".join(cells).split("|"))),
    )
    with pytest.raises(InputError, match="--class"):
        audited(path)
    assert audited(path, classes=classes)["classes"] == classes


def test_typed_lists_of_scores_or_marks_are_refused(tmp_path):
    path = tmp_path / "t.parquet"
    for cells, message in (
        ([[0.8, 0.2], [0.0, 1.0]], "no row's label"),
        ([[1, 0], [1, 1]], "0 or 1 for"),
    ):
        sets = pl.Series(cells, dtype=pl.Array(pl.Float64, 2))
        pl.DataFrame({"s": sets, "y": [0, 1], "g": ["f", "m"]}).write_parquet(path)
        with pytest.raises(InputError, match=message):
            audited(path)


names = st.text("abé01-_", min_size=1, max_size=3)


@given(st.data(), st.lists(names, min_size=2, max_size=5, unique=True), st.sampled_from([*STYLES]))
def test_written_sets_read_back(tmp_path_factory, data, classes, joiner):
    marks = st.lists(st.booleans(), min_size=len(classes), max_size=len(classes))
    sets = data.draw(st.lists(marks, min_size=1, max_size=6))
    members = [data.draw(st.permutations(np.array(classes)[row].tolist())) for row in sets]
    path = tmp_path_factory.getbasetemp() / "sets.csv"
    chunk = open_table(table(path, list(map(STYLES[joiner], members)), "a" * 6)).read()
    assert read_lists(chunk, "s", classes, joiner).tolist() == sets


@given(st.text("ab|, []'\"0.\n", max_size=6), st.sampled_from([None, ",", "space"]))
def test_any_cell_gives_the_classes_in_it_or_an_error(tmp_path_factory, cell, joiner):
    path = table(tmp_path_factory.getbasetemp() / "cell.csv", [cell], "a")
    try:
        sets = read_lists(open_table(path).read(), "s", ["a", "b"], joiner)
    except InputError:
        assert cell not in ("", "a", "b")
    else:
        assert sets.tolist() == [["a" in cell, "b" in cell]]
        assert not set(cell) & set("0.")
