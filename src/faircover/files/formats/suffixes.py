"""Opens a table in the format that its suffix names."""

import codecs
from dataclasses import replace
from pathlib import Path

from faircover.core.errors import InputError, require
from faircover.files.formats.cells import MarksHeader
from faircover.files.formats.columnar import PARQUET, ColumnarReader, PartsReader
from faircover.files.formats.json_lines import JsonLinesReader
from faircover.files.formats.reader import TableReader
from faircover.files.formats.text import TextReader
from faircover.files.formats.workbook import WorkbookReader
from faircover.files.formats.writing import write_table as write_table
from faircover.files.options import DEFAULTS, FilePath, ReadOptions

_FEATHER = (".feather", ".arrow", ".ipc")
_JSON_LINES = (".jsonl", ".ndjson")
_WORKBOOK = (".xlsx", ".xlsm")
_TEXT = (".csv", ".tsv", ".txt")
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
# Only to say what a misnamed file is. The suffix alone chooses the reader.
_STARTS = {
    b"PAR1\x15": "Parquet, so end its name in .parquet",
    b"ARROW1\0": "Feather, so end its name in .feather",
    b"\x1f\x8b": "gzipped, so end its name in .gz",
    b"PK\x03\x04": "a workbook or a ZIP archive. End a workbook's name in .xlsx, or unpack it",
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
        return WorkbookReader(path, options, marks_header, edge_list=edge_list)
    _refuse_other_formats(path, suffix, options)
    if suffix in _JSON_LINES:
        return JsonLinesReader(path, options)
    return TextReader(path, options, marks_header, edge_list=edge_list)


def _refuse_other_formats(path: Path, suffix: str, options: ReadOptions) -> None:
    for name, suffixes in _NOT_READ.items():
        require(suffix not in suffixes, f"cannot read {path}, which is {name}. {_REMEDY}")
    if path.suffix.lower() == ".gz":
        return
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    for signature, name in _STARTS.items():
        require(not start.startswith(signature), f"cannot read {path} as text: it is {name}")
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    require(
        b"\0" not in start or wide or suffix in _TEXT or options.encoding != DEFAULTS.encoding,
        f"cannot read {path}, which is in a binary format that is not read. {_REMEDY}",
    )
