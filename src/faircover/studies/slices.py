"""Picks, groups and names the cells of a study."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Cell = dict[str, Any]

CELL_KEYS = ("dataset", "model", "protocol", "score", "strategy", "alpha", "closeness")
_PREFIXES = {"alpha": "alpha ", "closeness": "c "}


def grouped(cells: Iterable[Cell], *keys: str) -> list[list[Cell]]:
    """The cells that agree on ``keys``, in the order in which they first appear."""
    found: dict[tuple[Any, ...], list[Cell]] = {}
    for cell in cells:
        found.setdefault(tuple(cell[key] for key in keys), []).append(cell)
    return list(found.values())


def varying(cells: Sequence[Cell], keys: Sequence[str] = CELL_KEYS) -> list[str]:
    """Those of ``keys`` that tell the cells apart."""
    return [key for key in keys if len({cell[key] for cell in cells}) > 1]


def cell_name(cell: Mapping[str, Any], keys: Sequence[str] = CELL_KEYS) -> str:
    return ", ".join(f"{_PREFIXES.get(key, '')}{cell[key]}" for key in keys if cell.get(key))


def worst_split_gap(cell: Cell) -> float | None:
    """The widest metric's gap on one split's test rows, on average."""
    gaps = [entry["gap_per_split"] for entry in cell["metrics"].values()]
    return None if not gaps or None in gaps else float(max(gaps))
