"""What a predictor remembers of its calibration's inputs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from faircover.core.data.groups import Grouping
from faircover.core.data.task import Task
from faircover.inputs.fingerprint import Fingerprint
from faircover.inputs.ties import TiedValues


@dataclass(frozen=True)
class Columns:
    """How the probabilities were laid out.

    ``names`` are the columns as they came, and ``order`` gives each class's place among them.
    With ``one_score`` there was one column, of the second class. ``moments`` describe each class's
    column in ``moment_rows`` rows. ``unit_share`` bounds the share of log-odds from 0 to 1.
    """

    names: tuple[str, ...] = ()
    order: tuple[int, ...] = ()
    one_score: bool = False
    moments: tuple[tuple[float, ...], ...] = ()
    moment_rows: int = 0
    unit_share: float | None = None


@dataclass(frozen=True)
class Schema:
    """The inputs of a calibration, which new rows must match.

    ``id_column`` is None when calibration had no ids. ``seen`` recognises the calibration rows,
    and ``population`` the rows of a complete population. ``tied_precision`` is what format 1
    kept in place of ``tied_values``. ``node_features`` counts those that the score reads, if any.
    """

    task: Task
    grouping: Grouping | None = None
    id_column: str | None = None
    feature_columns: tuple[str, ...] = ()
    tied_precision: int | None = None
    tied_values: TiedValues | None = None
    columns: Columns = Columns()
    seen: Fingerprint | None = None
    population: Fingerprint | None = None
    node_features: int | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    def to_dict(self) -> dict[str, Any]:
        """The task's fields stand beside the others. Its type is the score's, and is not saved."""
        content = asdict(self)
        if self.node_features is None:
            del content["node_features"]
        return {**content.pop("task"), **content}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], task_type: type[Task]) -> "Schema":
        from pydantic import TypeAdapter

        task = TypeAdapter(task_type).validate_python(content)
        return TypeAdapter(cls).validate_python({**content, "task": task})
