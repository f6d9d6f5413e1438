"""Opens a table in the format that its suffix names."""

from dataclasses import replace
from pathlib import Path

from faircover.core.errors import require
from faircover.files.formats.cells import MarksHeader
from faircover.files.formats.columnar import PARQUET, ColumnarReader, PartsReader
from faircover.files.formats.json_lines import JsonLinesReader
from faircover.files.formats.reader import TableReader
from faircover.files.formats.text import TextReader
from faircover.files.formats.workbook import WorkbookReader
from faircover.files.options import DEFAULTS, FilePath, ReadOptions

_FEATHER = (".feather", ".arrow", ".ipc")
_JSON_LINES = (".jsonl", ".ndjson")
_WORKBOOK = (".xlsx", ".xlsm")
_NOT_READ = {
    "an archive": (".zip", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".rar", ".tar", ".tgz"),
    "a workbook in another format than .xlsx": (".xls", ".xlsb", ".ods", ".numbers"),
    "JSON (JSON Lines is read if its name ends in .jsonl)": (".json",),
    "a NumPy file": (".npy", ".npz"),
    "a pickle": (".pkl", ".pickle", ".joblib", ".pt", ".pth"),
    "an R data file": (".rds", ".rda", ".rdata"),
    "a Stata file": (".dta",),
    "an SPSS file": (".sav", ".zsav", ".por"),
    "a SAS file": (".sas7bdat", ".xpt"),
    "a MATLAB file": (".mat",),
    "an HDF5 file": (".h5", ".hdf", ".hdf5"),
    "a database": (".db", ".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb"),
    "an ORC file": (".orc",),
    "an Avro file": (".avro",),
    "a document": (".html", ".htm", ".xml", ".pdf", ".doc", ".docx"),
}
_REMEDY = "To read it, save it as CSV, TSV, Parquet, Feather, JSON Lines or .xlsx"


def open_table(
    path: FilePath,
    options: ReadOptions = DEFAULTS,
    marks_header: MarksHeader = bool,
    *,
    edge_list: bool = False,
) -> TableReader:
    """Read a table's header. ``TextReader`` explains the last two arguments."""
    table = _reader(Path(path), options, marks_header, edge_list)
    table.missing, table.not_missing = options.missing, options.not_missing
    return table


def _reader(
    path: Path, options: ReadOptions, marks_header: MarksHeader, edge_list: bool
) -> TableReader:
    require(path.exists(), f"{path} does not exist")
    require(path.is_file() or path.is_dir(), f"{path} is not a plain file: it cannot be a pipe")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if edge_list:  # the sheet is that of the nodes
        options = replace(options, sheet=None)
    require(
        options.sheet is None or suffix in _WORKBOOK, f"{path} is no workbook; leave out --sheet"
    )
    if path.is_dir():
        return PartsReader(path)
    if suffix in PARQUET:
        return ColumnarReader(path, "Parquet")
    if suffix in _FEATHER:
        return ColumnarReader(path, "Feather")
    if suffix in _WORKBOOK:
        return WorkbookReader(path, options, marks_header, edge_list)
    for name, suffixes in _NOT_READ.items():
        require(suffix not in suffixes, f"cannot read {path}, which is {name}. {_REMEDY}")
    if suffix in _JSON_LINES:
        return JsonLinesReader(path, options)
    return TextReader(path, options, marks_header, edge_list)
