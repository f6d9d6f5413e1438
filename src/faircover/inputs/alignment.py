"""Rows are matched by position. This refuses those whose own index says otherwise."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from faircover.core.errors import InputError


def check_row_order(**arguments: Any) -> None:
    """Compare the indexes of those arguments that are pandas objects.

    A fresh index 0 to n - 1 that shares only some labels with the other is a sample's new one.
    """
    for (name, index), (other_name, other) in combinations(_indexes(arguments), 2):
        if len(index) != len(other) or index.equals(other):
            continue
        fresh = any(np.array_equal(i, np.arange(len(i))) for i in (index, other))
        shared = index.isin(other)
        if not (shared.all() and other.isin(index).all()) and (fresh or not shared.any()):
            continue
        raise InputError(
            f"the indexes of {name} and {other_name} hold the same labels in other positions, so "
            "their rows can be matched in two ways. Put them in one order, as with .loc[index], "
            "or pass plain arrays if they are in one order already"
        )


def _indexes(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in arguments.items():
        if isinstance(value, Mapping):
            yield from _indexes({f"{name}[{key!r}]": column for key, column in value.items()})
        elif hasattr(getattr(value, "index", None), "isin"):
            yield name, value.index
