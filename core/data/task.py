"""What a label and a set are."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from faircover.core.data.classes import check_width, label_positions


@dataclass(frozen=True)
class Task(ABC):
    """The kind of label that is predicted. Tensors have one row a case.

    A score turns predictions into a table, from which the task reads the true label's score and
    the set under a threshold. A set must hold a label exactly when its score is at most that
    threshold. The fields are saved. ``classes`` is empty unless the labels are a fixed list.
    """

    classes: tuple[str, ...] = ()

    no_label: ClassVar[float]
    """Stands for the label of a row that has none."""

    set_dtype: ClassVar[torch.dtype]

    @abstractmethod
    def check_predictions(self, predictions: Tensor) -> None:
        """Raise ``InputError`` unless a model's output ``(rows, columns)`` has the right shape."""

    @abstractmethod
    def read_labels(self, labels: ArrayLike) -> Tensor:
        """The user's labels as a tensor ``(rows,)``. A bad one raises ``InputError``."""

    @abstractmethod
    def score_shape(self, predictions: Tensor) -> tuple[int, ...]:
        """The shape of a score's table for these predictions."""

    @abstractmethod
    def set_shape(self, predictions: Tensor) -> tuple[int, ...]:
        """The shape of the sets for these predictions."""

    @abstractmethod
    def true_scores(self, table: Tensor, labels: Tensor) -> Tensor:
        """The score of each row's label, ``(rows,)``."""

    @abstractmethod
    def sets(self, table: Tensor, thresholds: Tensor) -> Tensor:
        """The labels that score at most ``thresholds``: one number, or ``(rows, 1)``."""

    @abstractmethod
    def covers(self, sets: Tensor, labels: Tensor) -> Tensor:
        """Whether each set holds its row's label, ``(rows,)``. No set holds ``no_label``."""

    @abstractmethod
    def sizes(self, sets: Tensor) -> Tensor:
        """How large each set is, ``(rows,)``."""


@dataclass(frozen=True)
class Classification(Task):
    """A label is a position in ``classes``. Predictions, scores and sets have a column a class.

    Thresholds may have a column a class too.

    >>> task, sets = Classification(("cat", "dog")), torch.tensor([[True, True], [True, False]])
    >>> task.covers(sets, task.read_labels(["cat", "dog"])).tolist(), task.sizes(sets).tolist()
    ([True, False], [2, 1])
    """

    no_label = -1
    set_dtype = torch.bool

    def check_predictions(self, predictions: Tensor) -> None:
        check_width(predictions, self.classes, "probabilities")

    def read_labels(self, labels: ArrayLike) -> Tensor:
        return label_positions(labels, self.classes)

    def score_shape(self, predictions: Tensor) -> tuple[int, ...]:
        return predictions.shape

    def set_shape(self, predictions: Tensor) -> tuple[int, ...]:
        return predictions.shape

    def true_scores(self, table: Tensor, labels: Tensor) -> Tensor:
        return table.gather(1, labels[:, None])[:, 0]

    def sets(self, table: Tensor, thresholds: Tensor) -> Tensor:
        return table <= thresholds

    def covers(self, sets: Tensor, labels: Tensor) -> Tensor:
        return sets.gather(1, labels.clamp(min=0)[:, None])[:, 0] & (labels >= 0)

    def sizes(self, sets: Tensor) -> Tensor:
        return sets.sum(dim=1)
