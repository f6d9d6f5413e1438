import csv
import gzip
import io
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faircover.core.errors import FaircoverWarning, InputError
from faircover.files.auditing import audit_file
from faircover.files.columns.numbers import read_feature, read_matrix
from faircover.files.formats import text as text_table
from faircover.files.formats.suffixes import open_table
from faircover.files.formats.writing import write_table
from faircover.files.options import ReadOptions

CLEAN = "p,group\n0.25,NA\n0.5,Zoë\n"
cells = st.text(alphabet='a0 ,;"\n\t', max_size=4)
rows = st.lists(st.tuples(st.sampled_from(["x", "007"]), cells, cells), min_size=1, max_size=12)


def read(path, **options):
    return open_table(path, ReadOptions(**options), lambda cell: cell == "group").read()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", ",\n"),
        "p;group\n0,25;NA\n;;;\n\n0,5;Zoë\n;\n",
        " P , Group \n 0.25 , NA \n0.5,Zoë\n",
        '"p","group"\n"0,25","NA"\n"5e-1","Zoë"\n',
        "p,group\n25%,NA\n50 %,Zoë\n",
        "Model 7\n\n" + CLEAN,
        "Model 7,,\n,,\n" + CLEAN,
        "Model 7, March\np;group;n;\n0,25;NA;1;\n0,5;Zoë;2;\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_files_as_people_save_them(saved, text):
    batch = read(saved(text))
    assert read_matrix(batch, [batch.table.find("p", "")]).tolist() == [[0.25], [0.5]]
    assert batch.values(batch.table.find("group", "")).tolist() == ["NA", "Zoë"]


@given(rows, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.integers(1, 60))
def test_cells_come_back_as_written(tmp_path_factory, rows, separator, line_end, block):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows(["ABC", *rows])
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_table, "BLOCK_CHARACTERS", block)
        batch = read(path)
    assert batch.frame.fill_null("").rows() == rows
    heights = [1 + "".join(row).count("\n") for row in rows]
    assert batch.places.tolist() == [2 + sum(heights[:row]) for row in range(len(rows))]


@given(rows, st.sampled_from(["csv", "tsv", "csv.gz", "TSV.GZ", "parquet"]))
def test_what_is_written_reads_back(tmp_path_factory, rows, suffix):
    frame = pl.DataFrame(rows, ["a", "b, c", "d"], orient="row")
    path = tmp_path_factory.getbasetemp() / f"written[1].{suffix}"
    write_table(path, frame.iter_slices(5))
    assert read(path).frame.fill_null("").equals(frame)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_its_option(saved, encoding):
    path = saved(CLEAN, encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert read(path, encoding=encoding).frame["group"][1] == "Zoë"


def test_a_row_above_the_header_is_not_taken_for_a_title(saved):
    assert read(saved("0.1,EU\n" + CLEAN)).table.header == ("0.1", "EU")


def test_options_settle_the_layout(saved):
    path = saved("a,b,c\nx:y\n1:2\n")
    assert read(path, separator=":", skip_rows=1).frame.to_dicts() == [{"x": "1", "y": "2"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n,\n", "a header but no rows"),
        ("a,b, a\n1,2,3\n", "two columns called 'a'"),
        ("a,b\n1,2\n\n3\n", "line 4: this row has 1 cells where the header has 2"),
        ("a,b\n1,2\n0,5,2\n", "line 3: this row has 3 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3: .*quote"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3: the header is repeated"),
    ],
)
def test_a_broken_table_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(text))


def test_a_broken_file_is_refused(saved, tmp_path):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-9])
    for path, message in {
        tmp_path / "cut.csv.gz": "ended before",
        tmp_path / "absent.csv": "does not exist",
        tmp_path: "read as Parquet parts",
        saved(CLEAN, "text.parquet"): "as Parquet",
        saved(CLEAN, "sheet.xlsx"): "as an Excel workbook",
    }.items():
        with pytest.raises(InputError, match=message):
            read(path)


def test_columns_that_differ_by_case_are_not_confused(saved):
    table = open_table(saved("Sex,sex\n1,2\n"))
    assert table.find("sex", "--group") == "sex"
    with pytest.raises(InputError, match="'Sex' or 'sex'"):
        table.find("SEX", "--group")
    with pytest.raises(InputError, match=r"no column 'age' \(--group\). Its columns are Sex, sex"):
        table.find("age", "--group")


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,5", "1.234,5", "NA"], None, [1.5, 1234.5, None]),
        (["1.5", "$1,234", "−2"], None, [1.5, 1234, -2]),
        (["1,234,567", "1 000"], None, [1234567, 1000]),
        (["(1.5)", "2-"], None, [-1.5, -2]),
        (["1,234", "5"], ",", [1.234, 5]),
        (["1,234", "5"], ".", [1234, 5]),
        (["1", "3+"], None, ["1", "3+"]),
        (["01.02.2024", "NA"], None, ["01.02.2024", "NA"]),
    ],
)
def test_features_are_numbers_or_categories(saved, cells, decimal, expected):
    path = saved("x;y\n" + "".join(f"{cell};0\n" for cell in cells))
    assert read_feature(read(path, decimal=decimal), "x").to_list() == expected


@pytest.mark.parametrize(
    "cells", [["5", "1,234"], ["5", "1.234"], ["1.5", "2,5"], ["1", "many", *map(str, range(30))]]
)
def test_a_doubtful_number_is_not_guessed(saved, cells):
    path = saved("x;y\n" + "".join(f"{cell};0\n" for cell in cells))
    with pytest.raises(InputError, match=f"line 3: .*'{cells[1]}'.*(--decimal|not a number)"):
        read_feature(read(path), "x")


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_an_interrupted_write_leaves_the_old_file(saved, name):
    def frames():
        yield pl.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    path = saved("old", name)
    with pytest.raises(KeyboardInterrupt):
        write_table(path, frames())
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_an_output_needs_a_known_suffix(tmp_path):
    with pytest.raises(InputError, match=r"end its name in \.csv"):
        write_table(tmp_path / "out.xlsx", [])


@pytest.mark.parametrize(
    "options", [{"separator": "::"}, {"encoding": "klingon"}, {"decimal": ";"}, {"skip_rows": -1}]
)
def test_bad_options_name_their_flag(options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        ReadOptions(**options)


def test_options_and_registration_import_nothing_heavy():
    code = (
        "import sys, faircover.files.options, faircover.plugins.datasets;"
        "print(sorted({'torch', 'polars', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("slip", ["A.", "\uff21"])
def test_groups_that_look_alike_are_warned_of(saved, slip):
    text = "in_a,in_b,y,g\n" + "".join(f"1,0,a,{g}\n0,1,b,{g}\n" for g in ("A", "A+", "A-", "A.1"))
    assert "similar_groups" not in audit_file(saved(text), label="y", groups=["g"]).warning_codes
    with pytest.warns(FaircoverWarning, match="count as two groups"):
        audit_file(saved(f"{text}1,0,a,{slip}\n"), label="y", groups=["g"])
