"""A folder of results that may hold the user's own files too."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from faircover.core.errors import InputError, require
from faircover.files.options import FilePath
from faircover.storage.atomic import atomic_path

RECORD = ".faircover.json"
REPORT = "report.json"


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
            sums = [_checksum(path) for path in (scratch, target) if path.exists()]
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
    return path.is_file() and (not path.stat().st_size or _checksum(path) in record.get(name, []))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json_object(path: Path) -> dict[str, object]:
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
