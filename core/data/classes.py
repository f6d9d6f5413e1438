"""Class names, and labels as column positions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from faircover.core.data.columns import (
    as_column,
    as_text,
    factorize,
    first_row,
    fold,
    is_marker,
    missing_markers,
)
from faircover.core.errors import InputError, RowError, require

MAX_CLASSES = 10_000
_BITS = {"false": "0", "true": "1"}
_USUAL_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))


@dataclass(frozen=True)
class NamedColumns:
    """An array whose columns have names, as a data frame's do, at none of its cost."""

    values: NDArray[Any]
    columns: Sequence[str]
    ndim = 2

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.values, dtype, copy=copy)

    def __getitem__(self, rows: Any) -> "NamedColumns":
        return NamedColumns(self.values[rows], self.columns)

    def __len__(self) -> int:
        return len(self.values)


def class_names(classes: Any) -> tuple[str, ...]:
    """The user's classes as distinct texts."""
    require(not isinstance(classes, str), f"classes must be a list of names, not {classes!r}")
    names = [as_text(name) for name in classes]
    require(None not in names, "classes holds an empty name")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    require(not repeated, f"classes holds {', '.join(map(repr, repeated))} more than once")
    return tuple(name for name in names if name is not None)


def numbered_classes(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def column_classes(table: Any) -> tuple[str, ...] | None:
    """The classes that a data frame's columns name, less a usual prefix that all share."""
    columns = list(getattr(table, "columns", ()))
    if list(map(str, columns)) == list(numbered_classes(len(columns))) and (
        columns == list(range(len(columns)))
    ):
        return None
    if columns == [f"column_{number}" for number in range(len(columns))]:  # polars' default
        return None
    for prefix in ("p_", "in_"):
        if all(str(column).startswith(prefix) for column in columns):
            return class_names([column.removeprefix(prefix) for column in columns])
    return class_names(columns)


def column_order(table: Any, classes: tuple[str, ...], argument: str) -> list[int] | None:
    """Each class's column, if a data frame's columns name the classes; else None.

    ``prob_yes`` names the class ``yes``, and so does ``P(Yes)``.
    """
    found = column_classes(table)
    if found is None:
        numbered = numbered_classes(len(classes))
        require(
            not hasattr(table, "columns") or classes == numbered or set(classes) != set(numbered),
            f"the columns of {argument} are numbered {_listing(numbered)}, and the classes are "
            f"{_listing(classes)}. If the numbers name classes, turn them into text; if they are "
            "positions, pass a plain array",
        )
        return None
    if not set(found).isdisjoint(classes) and not _by_loose_name(found, classes):
        missing = [name for name in classes if name not in found]
        require(
            not missing,
            f"{argument} has no column for the class {''.join(missing[:1])!r}; it has "
            + _listing(found),
        )
    if set(found) == set(classes):
        position = {name: column for column, name in enumerate(found)}
        return [position[name] for name in classes]
    return _by_loose_name(found, classes)


def _by_loose_name(columns: Sequence[str], classes: Sequence[str]) -> list[int] | None:
    """Match by words, whatever their case, less the words that all names start or end with."""

    def cores(names: Sequence[str], trimmed: bool) -> list[tuple[str, ...]]:
        spelt = (_BITS.get(name, name) for name in map(fold, names))
        words = [re.findall(r"[^\W\d_]+|\d+|[<>=+-]", name) for name in spelt]
        for end in (0, -1) if trimmed else ():
            while all(len(w) > 1 and w[end] == words[0][end] for w in words):
                words = [w[1:] if end == 0 else w[:-1] for w in words]
        return list(map(tuple, words))

    for trimmed in (False, True):
        position = {core: column for column, core in enumerate(cores(columns, trimmed))}
        wanted = cores(classes, trimmed)
        if len(position) == len(columns) and set(wanted) == set(position):
            return [position[core] for core in wanted]
    return None


def order_columns(values: Tensor, table: Any, classes: tuple[str, ...], argument: str) -> Tensor:
    """Put a data frame's columns in the order of ``classes``, where they name them."""
    check_width(values, classes, argument)
    return reordered(values, column_order(table, classes, argument))


def check_width(values: Tensor, classes: tuple[str, ...], argument: str) -> None:
    if values.shape[1] != len(classes):
        raise InputError(
            f"{argument} has {values.shape[1]} columns, but there are {len(classes)} classes: "
            + _listing(classes)
        )


def reordered(values: Tensor, order: Sequence[int] | None) -> Tensor:
    return values if order is None or list(order) == sorted(order) else values[:, list(order)]


def two_classes(labels: Any, positive_class: Any = None) -> tuple[str, ...]:
    """The classes of a single score, which is the probability of the second."""
    texts = filter(None, map(as_text, factorize(as_column(labels, "labels"))[1]))
    names = {fold(text): text for text in sorted(texts, reverse=True)}
    for marker in missing_markers(names.values()):
        del names[fold(marker)]
    if positive_class is not None:
        positive = as_text(positive_class) or ""
        others = [name for key, name in names.items() if key != fold(positive)]
        if len(others) == 1:
            return others[0], names.get(fold(positive), positive)
        raise InputError(
            f"one score serves two classes, so beside {positive!r} the labels must hold one "
            f"other value, but they hold {_listing(tuple(names.values()))}"
        )
    for pair in _USUAL_PAIRS:
        if names.keys() <= set(pair):
            return tuple(names.get(name, name) for name in pair)
    require(
        len(names) <= 2,
        "probabilities has one column, which serves two classes, but the labels hold "
        f"{len(names):,}"
        " values. Give a column for each class",
    )
    raise InputError(
        f"cannot tell which of {_listing(tuple(names.values()))} the score is the probability of. "
        "Name it with positive_class="
    )


def label_positions(
    labels: Any, classes: tuple[str, ...], argument: str = "labels", *, optional: bool = False
) -> Tensor:
    """Labels as column positions ``(rows,)``. If they are ``optional``, a missing one is -1.

    A label is a class's name. Numbers are positions instead, unless some class is named by a
    number: a guess between the two could shift every label in silence.
    """
    codes, distinct = factorize(as_column(labels, argument))
    spellings = Counter(map(fold, classes))
    position = {fold(name): k for k, name in enumerate(classes) if spellings[fold(name)] == 1}
    position |= {name: k for k, name in enumerate(classes)}
    if not any(isinstance(value, str) for value in distinct):
        if not any(name.lstrip("+-").replace(".", "", 1).isdigit() for name in classes):
            position |= {str(k): k for k in range(len(classes))}
            by_name = _by_loose_name(classes, numbered_classes(len(classes)))
            if by_name and set(map(fold, classes)) == _BITS.keys():
                position |= {str(bit): column for bit, column in enumerate(by_name)}
            else:
                require(
                    not by_name or by_name == sorted(by_name),
                    f"{argument} are numbers, which may be positions among the columns "
                    f"{_listing(classes)}, or the numbers in those names. Give the classes' names "
                    "instead, or put the columns in order",
                )
        for truth, number in (("True", "1"), ("False", "0")):
            if number in position and fold(truth) not in position:
                position[truth] = position[number]
    texts = [as_text(value) for value in distinct]
    known = np.array([position.get(t or "", position.get(fold(t or ""), -1)) for t in texts], int)
    unknown = known < 0
    if optional:
        unknown &= np.array([t is not None and not is_marker(t) for t in texts], bool)
    if unknown.any():
        row = first_row(unknown[codes])
        raise RowError(argument, row, _unknown(texts[codes[row]], classes))
    return torch.from_numpy(known[codes])


def _unknown(label: str | None, classes: tuple[str, ...]) -> str:
    if label is None:
        return "the label is missing. Leave out rows that have no label"
    if classes == numbered_classes(len(classes)):
        return (
            f"{label!r} is not a class: they are numbered 0 to {len(classes) - 1}. "
            "Leave out unlabelled rows, and name other codings with classes="
        )
    return f"{label!r} is not one of the classes {_listing(classes)}"


def _listing(classes: tuple[str, ...]) -> str:
    return ", ".join(classes[:20]) + (", ..." if len(classes) > 20 else "")
