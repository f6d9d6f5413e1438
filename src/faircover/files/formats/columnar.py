"""Parquet and Feather files, and folders of Parquet parts, read in slices to bound memory."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import numpy as np
import polars as pl

from faircover.core.data.columns import natural_order
from faircover.core.errors import InputError, require
from faircover.core.wording import listed
from faircover.files.formats.reader import UNDECODED, Chunk, TableReader, common_schema, reading
from faircover.files.options import FilePath
from faircover.files.outputs import TABLE

CHUNK_CELLS = 500_000
# Each slice costs a little for every column, so above this many it keeps its number of rows.
_WIDE = 500
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_MOST_DIGITS = 38
PARQUET = (".parquet", ".pq", ".parq")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_TABLE_FORMATS = {
    "a Delta": "_delta_log",
    "a Hudi": ".hoodie",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Paimon": "snapshot/LATEST",
}


class ColumnarReader(TableReader):
    """Columns keep the types that the file gives them, or are ``UNDECODED``."""

    def __init__(self, path: Path, form: Literal["Parquet", "Feather"]) -> None:
        self._form = form
        with reading(path, form), _any_time_zone():
            scan = pl.scan_parquet if form == "Parquet" else pl.scan_ipc
            self._scan = scan(path.absolute(), glob=False, hive_partitioning=False)
            schema = self._scan.collect_schema()
            self.rows: int = self._scan.select(pl.len()).collect().item()
        super().__init__(path, schema.names())
        self._step = max(1, CHUNK_CELLS // min(max(1, len(schema)), _WIDE))
        self._decoded = [k for k, dtype in enumerate(schema.dtypes()) if _is_supported(dtype)]
        if form == "Feather":
            broken = self._broken(self._decoded)
            # If every column is, so is the file, and reading it says how.
            self._decoded = [k for k in self._decoded if k not in broken] or self._decoded
        decoded = set(self._decoded)
        self.schema = {
            name: dtype if k in decoded else UNDECODED
            for k, (name, dtype) in enumerate(schema.items())
        }

    def _slices(self, columns: Sequence[int]) -> Iterator[pl.DataFrame]:
        every = len(columns) == len(self.columns)
        scan = self._scan if every else self._scan.select(pl.nth(columns))
        for start in range(0, self.rows, self._step):
            with reading(self.path, self._form), _any_time_zone():
                frame = scan.slice(start, self._step).collect()
            yield frame

    def _broken(self, columns: Sequence[int]) -> set[int]:
        """Polars fails at the row where a category of pandas is missing, which may be the last."""
        try:
            deque(self._slices(columns), maxlen=0)
        except InputError:
            if not (half := len(columns) // 2):
                return set(columns)
            return self._broken(columns[:half]) | self._broken(columns[half:])
        return set()

    def frames(self) -> Iterator[pl.DataFrame]:
        for frame in self._slices(self._decoded):
            if frame.width < len(self.schema):
                empty = pl.repeat(None, len(frame), dtype=pl.Int8, eager=True).ext.to(UNDECODED)
                frame = pl.DataFrame(
                    [frame.get_column(n, default=empty.alias(n)) for n in self.schema]
                )
            yield frame

    def _blocks(self) -> Iterator[tuple[Chunk, int, int]]:
        done = 0
        for frame in self.frames():
            frame.columns = list(self.columns)
            places = done + 1 + np.arange(len(frame))
            done += len(frame)
            yield Chunk(self, frame, places), done, self.rows


@contextmanager
def _any_time_zone() -> Iterator[None]:
    """Without this, one column with an offset such as +05:30 keeps Polars from opening the file."""
    was_set = _ANY_ZONE in os.environ
    os.environ.setdefault(_ANY_ZONE, "1")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(_ANY_ZONE, None)


def _is_supported(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        try:
            pl.Series(dtype=pl.Datetime).dt.replace_time_zone(dtype.time_zone)
        except pl.exceptions.PolarsError:
            return False
    return not isinstance(dtype, pl.Decimal) or (dtype.precision or 0) <= _MOST_DIGITS


class PartsReader(TableReader):
    """The parts in natural order, as one table. A folder ``sex=f`` adds a column of text."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._parts = [ColumnarReader(file, "Parquet") for file in _parts_in(path)]
        self._starts = np.cumsum([0, *(part.rows for part in self._parts)])
        schemas = [
            {**part.schema, **dict.fromkeys(self._keys(part), pl.String())} for part in self._parts
        ]
        for part, schema in zip(self._parts, schemas, strict=True):
            require(
                schema.keys() == schemas[0].keys(),
                f"{self._parts[0].path} and {part.path} are not parts of one table: only one has "
                f"{listed(sorted(schema.keys() ^ schemas[0].keys()))}. Name a file instead",
            )
        with reading(path, "one table"):
            self._schema = common_schema(schemas)
        super().__init__(path, self._schema.names())

    def _keys(self, part: ColumnarReader) -> dict[str, str | None]:
        pairs = (name.partition("=") for name in part.path.relative_to(self.path).parent.parts)
        return {
            unquote(key): None if value == _NO_VALUE else unquote(value)
            for key, equals, value in pairs
            if equals and unquote(key) not in part.schema
        }

    def _blocks(self) -> Iterator[tuple[Chunk, int, int]]:
        done = 0
        for part in self._parts:
            keys = [pl.lit(value, pl.String).alias(key) for key, value in self._keys(part).items()]
            for frame in part.frames():
                whole = frame.with_columns(keys)
                with reading(part.path, "a part of the table"):
                    columns = [whole[name].cast(dtype) for name, dtype in self._schema.items()]
                places = done + 1 + np.arange(len(frame))
                done += len(frame)
                typed = pl.DataFrame(dict(zip(self.columns, columns, strict=True)))
                yield Chunk(self, typed, places), done, int(self._starts[-1])

    def locate(self, place: int) -> str:
        number = int(np.searchsorted(self._starts, place)) - 1
        return self._parts[number].locate(place - self._starts[number])

    def check_output(self, path: FilePath) -> None:
        super().check_output(path)
        target = Path(path).resolve()
        require(
            not target.is_relative_to(self.path.resolve())
            and all(target != part.path.resolve() for part in self._parts),
            f"cannot write {path} among the parts of {self.path}; choose a name outside it",
        )


def _parts_in(folder: Path) -> list[Path]:
    for inner in dict.fromkeys([Path(os.path.abspath(folder)), folder.resolve()]):
        for below in (inner, *inner.parents):
            _refuse_table_format(below.parent, folder, through=below.name)
    parts = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        _refuse_table_format(Path(parent), folder)
        folders[:] = filter(_is_data, folders)
        for file in (Path(parent, name) for name in names if _is_data(name)):
            if file.suffix.lower() in PARQUET:
                parts.append(str(file))
            else:  # a note can be passed over, but rows cannot
                require(
                    file.suffix.lower() not in ("", *TABLE.suffixes),
                    f"a folder is read as Parquet parts, but {file} does not end in .parquet. "
                    "Move or rename it, or name one file",
                )
    require(parts, f"{folder} is not a plain file, nor a folder of Parquet parts")
    return list(map(Path, natural_order(parts)))


def _refuse_table_format(root: Path, folder: Path, through: str = "data") -> None:
    """Such a table keeps old files, and only its log says which count.

    ``through`` is the subfolder of ``root`` that leads to ``folder``.
    """
    for name, log in _TABLE_FORMATS.items():
        # Other things have a folder called metadata too, and Iceberg's rows lie under data.
        if (name != "an Iceberg" or through == "data") and any(root.glob(log)):
            where = "is" if root == folder else f"has files of {root}, which is"
            raise InputError(
                f"{folder} {where} {name} table, whose parts may hold replaced or deleted rows. "
                "Query the table, and save the result as Parquet in another folder"
            )


def _is_data(name: str) -> bool:
    """Names such as ``_SUCCESS`` and ``.part-0.crc`` are the writer's own records."""
    return not name.startswith(("_", ".")) or (name[0] == "_" and "=" in name)


def _raise(error: OSError) -> None:
    raise error
