"""Keeps an output from replacing an input or a user's own file. Imports nothing heavy."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from faircover.core.errors import InputError, require
from faircover.files.options import FilePath
from faircover.storage.atomic import atomic_path

RECORD = ".faircover.json"
REPORT = "report.json"


class Kind(NamedTuple):
    """A kind of file: what it is called, its suffixes, and how one written here starts."""

    name: str
    suffixes: tuple[str, ...]
    start: bytes | None = None


PAGE = Kind("a page", (".html", ".htm"), b"<!DOCTYPE html")
DOCUMENT = Kind("a JSON document", (".json",), b"{")
TABLE = Kind(
    "a table",
    (
        *(".csv", ".tsv", ".gz", ".parquet", ".pq", ".parq", ".feather", ".arrow", ".ipc"),
        *(".jsonl", ".ndjson", ".xlsx", ".xlsm", ".xls", ".ods"),
    ),
)
_KINDS = (
    PAGE,
    DOCUMENT,
    TABLE,
    Kind("a picture or PDF", (".png", ".svg", ".pdf", ".jpg", ".jpeg")),
    Kind("a program or its settings", (".py", ".ipynb", ".r", ".toml", ".yaml", ".yml")),
)


def check_kind(path: FilePath, kind: Kind) -> None:
    """Refuse a name that belongs to another kind of file, also at the end of a link.

    Under a suffix that says nothing, such as ``.txt``, only a file of this kind is replaced.
    """
    target, remedy = Path(path).resolve(), f"End the name in {kind.suffixes[0]}"
    for name in (Path(path), target):
        other = next((k for k in _KINDS if name.suffix.lower() in k.suffixes), kind)
        require(
            other == kind, f"this output is {kind.name}, but {name} names {other.name}. {remedy}"
        )
    if kind.start and target.suffix.lower() not in kind.suffixes and target.is_file():
        with target.open("rb") as file:
            start = file.read(100).lstrip()
        require(
            not start or start.startswith(kind.start),
            f"{path} exists and is not {kind.name}, so it is not replaced. {remedy}",
        )


def check_outputs(
    outputs: Iterable[FilePath | None], inputs: Iterable[FilePath | None] = ()
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    in_use = [Path(path).resolve() for path in inputs if path]
    for path in filter(None, outputs):
        target = Path(path).resolve()
        require(target.parent.is_dir(), f"cannot write {path}: its folder does not exist")
        require(not target.is_dir(), f"cannot write {path}: it is a folder")
        require(
            not any(_same_file(target, other) for other in in_use),
            f"{path} is in use already; choose another name",
        )
        in_use.append(target)


def _same_file(one: Path, other: Path) -> bool:
    # Names differ for a hard link, and by letter case on Windows and macOS.
    return one == other or (one.exists() and other.exists() and one.samefile(other))


class OutFolder:
    """Replaces or removes a file only if it is, byte for byte, one that was written here.

    ``RECORD`` keeps their checksums. ``names`` are checked at once, before any long work.
    """

    def __init__(self, path: FilePath, names: Iterable[str] = ()) -> None:
        self.path = Path(path)
        require(
            self.path.is_dir() or not self.path.exists(),
            f"cannot write into {path}: it is a file, not a folder",
        )
        self.claim(names)

    def claim(self, names: Iterable[str]) -> None:
        """Refuse if one of these names belongs to a file of the user's."""
        record = self._record()
        for name in names:
            path = self.path / name
            require(
                not path.exists() or _is_replaceable(path, name, record),
                f"{path} was not written by faircover, or was edited since, so it is not replaced. "
                "Move it away, or choose another folder",
            )

    def make(self, subfolder: str = "") -> None:
        try:
            (self.path / subfolder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot make the folder {error.filename}: {error.strerror}"
            ) from error

    @contextmanager
    def writing(self, name: str, *, private: bool = False) -> Iterator[Path]:
        """Yield a scratch path, which then takes the place of ``name`` atomically."""
        self.claim([name])
        self.make(str(Path(name).parent))
        target = self.path / name
        with atomic_path(target, private=private) as scratch:
            yield scratch
            # Both are listed, so that the record is right wherever a kill comes.
            sums = [file_checksum(path) for path in (scratch, target) if path.exists()]
            self._keep(self._record() | {name: sums})

    def remove_others(self, pattern: str, wanted: Iterable[str]) -> None:
        """Remove what an earlier call wrote under ``pattern``, which would pass for this one's."""
        record, kept = self._record(), set(wanted)
        for path in self.path.glob(pattern):
            name = path.relative_to(self.path).as_posix()
            if name not in kept and name in record and _is_replaceable(path, name, record):
                path.unlink()
                del record[name]
        self._keep(record)

    def _record(self) -> dict[str, list[str]]:
        record = _json_object(self.path / RECORD)
        return {name: sums for name, sums in record.items() if isinstance(sums, list)}

    def _keep(self, record: dict[str, list[str]]) -> None:
        with atomic_path(self.path / RECORD, private=True) as scratch:
            scratch.write_text(json.dumps(record, indent=1), encoding="utf-8")


def _is_replaceable(path: Path, name: str, record: dict[str, list[str]]) -> bool:
    # An empty file loses nothing, and is what a shell leaves before it starts `--json > file`.
    return path.is_file() and (
        not path.stat().st_size or file_checksum(path) in record.get(name, [])
    )


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json_object(path: Path) -> dict[str, object]:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
