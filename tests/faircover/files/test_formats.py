"""Folders, Feather, JSON Lines, workbooks and R's tables give the rows of a clean CSV."""

import datetime
import gzip
import json
import pickle

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from faircover.core.errors import InputError
from faircover.files.auditing import audit_file
from faircover.files.columns.numbers import read_feature
from faircover.files.formats.suffixes import open_table
from faircover.files.graphs import from_tables
from faircover.files.held_out import calibrate_file, read_held_out
from faircover.files.options import ReadOptions
from faircover.files.predicting import predict_file
from faircover.predictor.conformal import ConformalPredictor

CHANCES = [1.25e-13, 0.123456789012345, 1.0, *np.linspace(0.05, 0.95, 37).round(6).tolist()]
ROWS = pl.DataFrame(
    {
        "id": [f"00{10**20 + number}" for number in range(40)],
        "p_no": [float(f"{1 - chance:.15g}") for chance in CHANCES],
        "p_yes": CHANCES,
        "label": ["no", "yes"] * 20,
        "area": ["EU"] * 20 + ["x/y z"] * 20,
    }
)
GRID = [ROWS.columns, *ROWS.rows()]


def write_book(path, hidden=(), **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            if name in hidden:
                sheet.hide()
    return path


def write_parts(path):
    path.mkdir()
    for number, part in enumerate(ROWS.iter_slices(3)):
        part[part.columns[:: (-1) ** number]].write_parquet(path / f"part.{number}.parquet")
    ROWS.clear().write_parquet(path / "part.99.parquet")
    for name in ("_SUCCESS", ".part.0.parquet.crc", "README.md"):
        (path / name).touch()


def write_partitions(path):
    for folder, part in zip(["area=EU", "area=x%2Fy z"], ROWS.iter_slices(20), strict=True):
        (path / folder).mkdir(parents=True)
        part.drop("area").write_parquet(path / folder / "0.parquet")


def write_like_r(separator, quote):
    def write(path):
        named = [GRID[0], *([str(2 * k + 1), *row] for k, row in enumerate(GRID[1:]))]
        text = [[f"{quote}{c}{quote}" if isinstance(c, str) else str(c) for c in r] for r in named]
        path.write_text("".join(separator.join(row) + "\n" for row in text))

    return write


WRITERS = {
    "t.pq": ROWS.write_parquet,
    "t.feather": ROWS.write_ipc,
    "t.arrow": lambda path: ROWS.write_ipc(path, compression="zstd"),
    "t.jsonl": ROWS.write_ndjson,
    "t.ndjson.gz": lambda path: path.write_bytes(
        gzip.compress(("\ufeff" + ROWS.write_ndjson().replace("\n", "\r\n\r\n")).encode())
    ),
    "parts.parquet": write_parts,
    "year=2024": write_partitions,
    "t.xlsx": ROWS.write_excel,
    "title.xlsx": lambda path: write_book(
        path,
        Notes=[["Made by", "us"]],
        Empty=[],
        Scores=[["Scores", None, "May"], [], *([None, *row] for row in GRID[:9]), [], [" "]]
        + [[None, *row] for row in GRID[9:]],
        Old=GRID[:5],
        hidden=["Old"],
    ),
    "r.txt": write_like_r(" ", '"'),
    "r.tsv": write_like_r("\t", '"'),
    "r.csv": write_like_r(",", '"'),
}


def held_out(path, **options):
    columns = {"label": "label", "groups": ["area"], "id_column": "id"}
    return read_held_out(path, **columns, options=ReadOptions(**options))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows_and_sets(tmp_path, small_batches, name):
    path, clean, out = tmp_path / name, tmp_path / "clean.csv", tmp_path / "out.csv"
    WRITERS[name](path)
    ROWS.write_csv(clean)
    rows = held_out(path)
    assert rows.probabilities[:, 1].tolist() == CHANCES
    assert rows.ids.tolist() == ROWS["id"].to_list()
    predictor = calibrate_file(ConformalPredictor(0.3, strategy="per_group"), rows)
    assert predict_file(predictor, path, out) == predict_file(predictor, clean, tmp_path / "c.csv")
    reports = [audit_file(p, label="label", groups=["area"]) for p in (out, tmp_path / "c.csv")]
    assert reports[0].to_dict() == reports[1].to_dict()


def test_a_folder_names_the_part_at_fault(tmp_path):
    write_parts(folder := tmp_path / "parts")
    predictor = calibrate_file(ConformalPredictor(0.3), held_out(folder))
    with pytest.raises(InputError, match="among the parts"):
        predict_file(predictor, folder, folder / "part.0.parquet")
    ROWS[:2].with_columns(label=pl.Series(["no", "?!"])).write_parquet(folder / "part.3.parquet")
    with pytest.raises(InputError, match=r"part\.3\.parquet, row 2: '\?!'"):
        held_out(folder)
    ROWS.drop("id").write_parquet(folder / "part.3.parquet")
    with pytest.raises(InputError, match="only one has id"):
        held_out(folder)
    ROWS.write_csv(folder / "more.csv")
    with pytest.raises(InputError, match=r"more\.csv does not end in \.parquet"):
        held_out(folder)


@pytest.mark.parametrize("named", [".", "t", "t/data", "t/data/area=EU", "link"])
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "a Delta"),
        (".hoodie/hoodie.properties", "a Hudi"),
        ("metadata/00001-ab.metadata.json", "an Iceberg"),
    ],
)
def test_a_table_that_keeps_old_files_is_refused_from_any_level(tmp_path, log, name, named):
    write_partitions(tmp_path / "t/data")
    (tmp_path / "link").symlink_to(tmp_path / "t/data")
    assert len(open_table(tmp_path / "t").read()) == 40
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).touch()
    with pytest.raises(InputError, match=f"is {name} table, whose parts may hold replaced"):
        open_table(tmp_path / named)


def test_a_folder_beside_other_metadata_is_read(tmp_path):
    write_parts(tmp_path / "scores")
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/model.metadata.json").touch()
    assert len(held_out(tmp_path / "scores").labels) == 40


def test_late_lines_may_widen_a_type_or_add_a_key(saved, small_batches):
    rows = [{"id": 2**62 + k, "p": 1, "g": 7, "s": []} for k in range(150)]
    rows.append({"id": 2**64 - 1, "p": 0.5, "g": "x", "s": ["a"], "new": True})
    frame = open_table(saved("\n".join(map(json.dumps, rows)), "t.jsonl")).read().frame
    assert frame.row(149) == (2**62 + 149, 1.0, "7", [], None)
    assert frame.row(150) == tuple(rows[150].values())


@pytest.mark.parametrize("line", ['{"a": NaN}', '{"a": 1', "[1]", '{"a": 1}{"a": 2}'])
def test_a_bad_line_of_json_is_named(saved, line):
    with pytest.raises(InputError, match="line 3: this is not one JSON object"):
        open_table(saved(f'{{"a": 1}}\n\n{line}\n', "t.jsonl"))


def test_a_workbook_keeps_dates_whole_numbers_and_late_text(tmp_path):
    day, hour = datetime.date(2024, 5, 1), datetime.time(3, 4)
    rows = [[day, datetime.datetime.combine(day, hour), hour, 123456789012345, True, 7]] * 1100
    path = write_book(tmp_path / "t.xlsx", S=[list("abcdef"), *rows, [None] * 5 + ["007.50"]])
    frame = open_table(path).read().frame
    expected = ("2024-05-01", "2024-05-01 03:04:00", "03:04:00", "123456789012345", "true", "7")
    assert (frame.row(0), frame["f"][-1]) == (expected, "007.50")


def test_a_workbooks_numbers_need_no_decimal_mark(tmp_path):
    path = write_book(tmp_path / "t.xlsx", S=[["x", "y"], [1.234, 0], ["2,5", 0]])
    chunk = open_table(path, ReadOptions(decimal=",")).read()
    assert read_feature(chunk, "x").to_list() == [1.234, 2.5]


def test_numbers_that_a_workbook_has_rounded_are_refused_only_as_names(tmp_path):
    def book(numbers):
        rows = [[*row, number] for row, number in zip(GRID, ["n", *numbers], strict=True)]
        return write_book(tmp_path / "t.xlsx", S=rows)

    for numbers in ([10**18 + k for k in range(40)], [10**15 + k // 10 * 10 for k in range(40)]):
        path = book(numbers)
        assert read_held_out(path, label="label", features=["n"]).features["n"][0] == numbers[0]
        for role in ({"id_column": "n"}, {"groups": ["n"]}):
            with pytest.raises(InputError, match="row 2: 'n' is a number of more than the 15 dig"):
                read_held_out(path, label="label", **role)
    whole = [str(10**15 + k) for k in range(40)]
    assert read_held_out(book(map(int, whole)), label="label", id_column="n").ids.tolist() == whole


@pytest.mark.parametrize("saved_result", ["", 0])
@pytest.mark.parametrize("column", ["s", "y", "g", "other"])
def test_a_formula_without_a_result_is_refused_where_it_is_read(tmp_path, column, saved_result):
    rows = [["s", "y", "g", "other"], ["a|b", "a", "f"], ["b", "b", "m"], ["a", "b", "m"]]
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        book.add_worksheet("Empty")
        sheet = book.add_worksheet()
        for number, row in enumerate(rows, 1):
            sheet.write_row(number, 27, row)
        sheet.write_formula(2, 28, '="a"', None, "a")
        sheet.write_formula(4, 27 + rows[0].index(column), "=A1", None, saved_result)
    if column == "y" and saved_result == 0:  # beside a real result, 0 is one too
        assert open_table(path).read().text("y").to_list() == ["a", "b", "0"]
    elif column == "other":
        assert audit_file(path, label="y", groups=["g"], set_column="s").rows == 3
    else:
        with pytest.raises(InputError, match=f"row 5: '{column}' is a formula that was saved"):
            audit_file(path, label="y", groups=["g"], set_column="s")


def test_a_formulas_error_does_not_pass_for_an_empty_set(tmp_path):
    rows = [["s", "y", "g"], ["a|b", "a", "f"], ["b", "b", "m"], [None, "b", "m"]]
    path = write_book(tmp_path / "t.xlsx", S=rows)
    assert audit_file(path, label="y", groups=["g"], set_column="s").mean_size == 1
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        sheet.write_formula(3, 0, "=NA()", None, "#N/A")
    with pytest.raises(InputError, match="row 4: 's' is empty, or is an error"):
        audit_file(path, label="y", groups=["g"], set_column="s")


def test_one_of_several_sheets_must_be_named(tmp_path):
    path = write_book(tmp_path / "t.xlsx", Old=GRID, New=[["Title"], [], *GRID[:3], ["x", 0.5]])
    with pytest.raises(InputError, match=r"the sheets Old, New\. .*--sheet"):
        held_out(path)
    assert len(held_out(path, sheet="old").labels) == 40
    with pytest.raises(InputError, match="sheet 'New', row 6: 'p_yes' is empty"):
        held_out(path, sheet="New")
    with pytest.raises(InputError, match="no sheet 'Other', but Old, New"):
        held_out(path, sheet="Other")


def test_edges_come_from_a_workbook_or_from_r(tmp_path, saved):
    nodes = saved("x,y,g\n0.5,a,f\n0.7,b,m\n0.2,a,m\n")
    for path in (
        write_book(tmp_path / "bare.xlsx", S=[[0, 1], [2, 1]]),
        write_book(tmp_path / "both.xlsx", N=GRID, E=[["source", "target"], [0, 1], [2, 1]]),
        saved('"from" "to"\n"1" 0 1\n"2" 2 1\n', "edges.txt"),
    ):
        edges = from_tables(nodes, label="y", groups=["g"], edges=path).edge_index
        assert sorted(edges.T.tolist()) == [[0, 1], [1, 0], [1, 2], [2, 1]]


@pytest.mark.parametrize("text", ["p g\n1 0.5 a\n2 0.5 b\n", "p;g\nx;0.5;a\ny;0.5;b\n"])
def test_row_names_without_quotes_could_be_a_first_column(saved, text):
    with pytest.raises(InputError, match="one name less than each row has cells"):
        open_table(saved(text))
    frame = open_table(saved(f"row{text[1]}{text}")).read().frame
    assert frame[["p", "g"]].rows() == [("0.5", "a"), ("0.5", "b")]


def test_a_short_header_is_not_always_row_names(saved):
    assert open_table(saved("p,g\n1,a,\n2,b,\n")).read().frame["p"].to_list() == ["1", "2"]
    with pytest.raises(InputError, match="line 2: this row has 3 cells"):
        open_table(saved("p,g\n0,25,a\n0,5,b\n")).read()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.rds", b"\x1f\x8b\x08\x00", "an R data file"),
        ("t.PKL", pickle.dumps([1]), "a pickle"),
        ("t.dta.gz", b"", "a Stata file"),
        ("t.json", b"[]", r"ends in \.jsonl"),
        ("t.feather", b"FEA1", "as Feather"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        open_table(tmp_path / name)
    assert "--encoding" not in str(error.value)


@pytest.mark.parametrize("content", [b"PAR1\x15\x00", b"PK\x03\x04\xff", b"\x1f\x8b\x08"])
def test_a_misnamed_file_is_refused_with_the_suffixes(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"not utf-8 text.*\.parquet, \.feather, \.xlsx or \.gz"):
        open_table(tmp_path / "t.csv")


def test_an_audit_reads_the_sets_of_9000_classes(tmp_path):
    classes = [f"kind_{number}" for number in range(9000)]
    chances = np.random.default_rng(0).dirichlet([0.01] * 9000, 12)
    labels = np.array(classes)[chances.argmax(axis=1)]
    rows = pl.DataFrame(chances, [f"p_{name}" for name in classes], orient="row")
    rows.with_columns(y=labels, g=np.tile(["f", "m"], 6)).write_csv(path := tmp_path / "t.csv")
    predictor = ConformalPredictor(0.2, "lac", classes=classes).calibrate(chances, labels)
    counts = predict_file(predictor, path, path)
    report = audit_file(path, label="y", groups=["g"])
    assert (len(report.classes), report.mean_size) == (9000, counts.mean_size)
