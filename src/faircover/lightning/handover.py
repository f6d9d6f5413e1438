"""Carries results out of the processes of ``ddp_spawn``, which return no attributes."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import torch

from faircover.storage.atomic import atomic_path


class Handover:
    """A private file that a child process writes, and its parent or a later child reads."""

    def __init__(self) -> None:
        self._parent = os.getpid()
        # No hook runs in the parent, so the folder must exist before it is known to be needed.
        self._file = Path(tempfile.mkdtemp(prefix="faircover-"), "results.pt")
        weakref.finalize(self, _remove, self._file.parent, self._parent)

    @property
    def in_parent(self) -> bool:
        return os.getpid() == self._parent

    def send(self, results: dict[str, Any]) -> None:
        if not self.in_parent and self._file.parent.is_dir():
            with atomic_path(self._file, private=True) as scratch:
                torch.save(results, scratch)

    def receive(self) -> dict[str, Any] | None:
        if not self._file.exists():
            return None
        results: dict[str, Any] = torch.load(self._file, weights_only=True)
        if self.in_parent:
            self._file.unlink()
        return results


def _remove(folder: Path, parent: int) -> None:
    if os.getpid() == parent:
        shutil.rmtree(folder, ignore_errors=True)
