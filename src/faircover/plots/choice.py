"""Which part of a study a figure shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from faircover.core.errors import require
from faircover.studies.slices import CELL_KEYS, Cell, cell_name, grouped


def choose(cells: Sequence[Cell], keys: Sequence[str], wanted: Mapping[str, Any]) -> list[Cell]:
    """Of the cells that match ``wanted``, the first set that agrees on ``keys``."""
    known = [key for key in CELL_KEYS if key in cells[0]]
    for key in wanted:
        require(key in known, f"this figure cannot choose by {key}; use {', '.join(known)}")
    matching = [cell for cell in cells if all(cell[k] == value for k, value in wanted.items())]
    choices = "; ".join(cell_name(part[0], keys) for part in grouped(cells, *keys))
    require(matching, f"nothing in the study matches {dict(wanted)}; it has {choices}")
    return grouped(matching, *keys)[0]
