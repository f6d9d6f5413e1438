"""What is known of how some weights were trained, and how it leaves a spawned process.

Only aggregates follow the weights into a checkpoint.
"""

import os
import shutil
import tempfile
import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from faircover.lightning.row_keys import RowKeys
from faircover.storage.atomic import atomic_path


@dataclass
class History:
    """The dictionaries are keyed by part: ``train``, or ``validation`` rows that chose something.

    ``rows`` has what this process saw of each loader, and ``digests`` a hash of all the rows of
    each that another process saw. ``choosers`` names what the validation rows steered; None if no
    fit was seen. ``inputs`` names the attribute of a graph that each further argument of
    ``forward`` was given in training.

    ``id_keys`` and ``void`` come from the checkpoints of earlier releases, and go into no new one.
    ``void`` gives, by a mark of the calibration rows, the part that they were found to overlap.
    """

    weights: list[str] = field(default_factory=list)  # their fingerprints
    rows: dict[str, list[RowKeys]] = field(default_factory=dict)
    digests: dict[str, list[str]] = field(default_factory=dict)
    choosers: list[str] | None = None
    inputs: dict[str, str] | None = None
    id_keys: dict[str, Tensor] = field(default_factory=dict)
    void: dict[str, str] = field(default_factory=dict)

    def continued(self) -> Self:
        """A copy for weights that go on training, and so have still seen what these saw."""
        return replace(self, weights=[], rows=dict(self.rows))

    def aggregates(self, other: Mapping[str, Any]) -> dict[str, Any]:
        """The form in a checkpoint, where another callback may have stored ``other`` already."""
        digests = {}
        for part in ("train", "validation"):
            seen = filter(None, (rows.digest() for rows in self.rows.get(part, [])))
            known = {*self.digests.get(part, []), *other.get("digests", {}).get(part, [])}
            digests[part] = sorted({*seen, *known})
        inputs = other.get("inputs") if self.inputs is None else self.inputs
        return {"digests": digests, "choosers": self.choosers, "inputs": inputs}

    def to_hand_over(self) -> dict[str, Any]:
        rows = {part: [keys.stored() for keys in each] for part, each in self.rows.items()}
        return vars(self) | {"rows": rows}

    @classmethod
    def handed_over(cls, given: dict[str, Any]) -> Self:
        rows = {part: list(map(RowKeys.from_stored, each)) for part, each in given["rows"].items()}
        return replace(cls(**given), rows=rows)


# load_from_checkpoint tells no callback, so a new one finds its weights here by their fingerprint.
_recent: deque[History] = deque(maxlen=16)


def remember(history: History, weights: str | None = None) -> None:
    if weights is not None and weights not in history.weights:
        history.weights.append(weights)
    if not any(history is known for known in _recent):
        _recent.append(history)


def recall(weights: str) -> History | None:
    return next((history for history in reversed(_recent) if weights in history.weights), None)


class Handover:
    """Carries results out of the processes of ``ddp_spawn``, which return no attributes.

    It is a private file that a child writes, and its parent or a later child reads.
    """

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
