"""What is known of how some weights were trained. Only aggregates follow them into a checkpoint."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor

from faircover.lightning.row_keys import RowKeys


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
            own = filter(None, (rows.digest() for rows in self.rows.get(part, [])))
            known = {*self.digests.get(part, []), *other.get("digests", {}).get(part, [])}
            digests[part] = sorted({*own, *known})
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
