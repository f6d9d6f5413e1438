"""Keeps finished work on disk, so that a study that was killed can go on."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faircover.core.warnings import WarningText
from faircover.plugins.backends.ranks import is_main_process
from faircover.storage.atomic import atomic_path


@dataclass(frozen=True)
class Entry:
    """One array, and JSON values that go with it."""

    array: NDArray[Any]
    facts: dict[str, Any]
    reused: bool = False


class Cache:
    """A folder of ``<kind>/<key>.npz`` files, free of pickles. With no folder, none is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.warnings: list[str] = []

    def get(self, kind: str, key: str | None, compute: Callable[[], Entry]) -> Entry:
        """The entry under ``key``, computed first if it is missing or damaged. None keeps none."""
        if self.folder is None or key is None:
            return compute()
        path = self.folder / kind / f"{key}.npz"
        if path.exists():
            try:
                return _read(path)
            except Exception:  # damage surfaces as almost any error of zipfile, NumPy or json
                text = f"{path} was damaged, so its work was done again"
                self.warnings.append(WarningText("damaged_cache", text))
        entry = compute()
        if is_main_process():
            _write(path, entry)
        return entry


def _read(path: Path) -> Entry:
    # The zip format checks each member against its CRC.
    with path.open("rb") as file, np.load(file, allow_pickle=False) as content:
        return Entry(content["array"], json.loads(content["facts"].tobytes()), reused=True)


def _write(path: Path, entry: Entry) -> None:
    facts = np.frombuffer(json.dumps(entry.facts, allow_nan=False).encode(), np.uint8)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with atomic_path(path, private=True) as scratch:
        np.savez(scratch, array=entry.array, facts=facts)
