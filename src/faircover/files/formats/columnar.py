"""Parquet and Feather files, read in slices so that memory does not grow with them."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from faircover.core.errors import InputError
from faircover.files.formats.reader import UNDECODED, Chunk, TableReader, reading

CHUNK_CELLS = 500_000
# Each slice costs a little for every column, so above this many it keeps its number of rows.
_WIDE = 500
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_MOST_DIGITS = 38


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
