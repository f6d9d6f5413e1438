"""Writes a table in the format that its suffix names."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from faircover.core.errors import InputError, require
from faircover.files.formats.reader import UNDECODED, is_plain, unusable
from faircover.files.options import FilePath
from faircover.storage.atomic import atomic_path

_PARQUET = (".parquet", ".pq")
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}


def write_table(
    path: FilePath, frames: Iterable[pl.DataFrame], header: Sequence[str] | None = None
) -> None:
    """Write the frames one after another. ``path`` changes only once all of them are written.

    In a text file, ``header`` replaces the frames' column names, which cannot be left empty.
    """
    name = Path(path).name.lower()
    suffix = next((s for s in (*_SEPARATORS, *_PARQUET) if name.endswith(s)), "")
    require(suffix, f"cannot write {path}: end its name in {', '.join(_SEPARATORS)} or .parquet")
    frames = _checked(frames, path, as_text=suffix not in _PARQUET)
    try:
        with atomic_path(path) as scratch:
            if suffix in _PARQUET:
                _write_parquet(scratch, frames)
            else:
                _write_text(scratch, frames, header, suffix)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _checked(
    frames: Iterable[pl.DataFrame], path: FilePath, as_text: bool
) -> Iterator[pl.DataFrame]:
    for number, frame in enumerate(frames):
        for name, dtype in frame.schema.items() if number == 0 else ():
            if dtype == UNDECODED or (as_text and not is_plain(dtype)):
                other = "remove it" if dtype == UNDECODED else "write Parquet"
                raise InputError(f"cannot write {path}: {unusable(name, dtype)}, or {other}")
        yield frame


def _write_text(
    path: Path, frames: Iterable[pl.DataFrame], header: Sequence[str] | None, suffix: str
) -> None:
    separator = _SEPARATORS[suffix]
    # Level 1 is several times faster than the default, for a file about a fifth larger.
    with (
        path.open("wb") as raw,
        gzip.GzipFile("", "wb", 1, raw, 0) if suffix.endswith(".gz") else nullcontext(raw) as out,
    ):
        for number, frame in enumerate(frames):
            if number == 0:
                names = pl.DataFrame([[name or None] for name in header or frame.columns])
                out.write(names.write_csv(include_header=False, separator=separator).encode())
            out.write(frame.write_csv(include_header=False, separator=separator).encode())


def _write_parquet(path: Path, frames: Iterable[pl.DataFrame]) -> None:
    # Polars cannot append to Parquet, but it can join files without holding them in memory.
    with TemporaryDirectory(dir=path.parent) as folder:
        parts = []
        for number, frame in enumerate(frames):
            parts.append(Path(folder, f"{number}.parquet"))
            with _as_os_error():
                frame.write_parquet(parts[-1], compression="lz4", statistics=False)
        with _as_os_error():
            pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(path)


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Polars reports a full disk as an error of its own."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).partition("\n")[0].rpartition("IO error: ")[2]) from error
