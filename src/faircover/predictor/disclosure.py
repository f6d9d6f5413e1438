"""Keeps one person's record out of what is meant to be shared."""

import re
from collections.abc import Mapping
from typing import Any

from faircover.core.warnings import reworded, warning_fields, warnings_in
from faircover.core.wording import FEWEST_SHOWN, is_small


def shareable_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    """A calibration's summary, with None for each figure of a small group or cell."""
    shared = dict(summary)
    small = {name for name, rows in summary["groups"].items() if is_small(rows)}
    for key in ("sets", "plain_sets"):
        if small and (figures := summary.get(key)):
            # The figures of all rows go too: less those of the other groups, they give these.
            groups = {n: _blank(own) if n in small else own for n, own in figures["groups"].items()}
            shared[key] = _blank(figures) | {"groups": groups}
    if (record := summary.get("certificate")) and record.get("cells"):
        shared["certificate"] = record | {"cells": [_cell(c, small) for c in record["cells"]]}
    if small:
        shared |= warning_fields(_without_labels(text, small) for text in warnings_in(summary))
    return shared


def _without_labels(warning: str, small: set[str]) -> str:
    """Which of a small group's cells is the smallest, or empty, tells its true labels."""
    for name in sorted(small):
        if re.search(rf"group {re.escape(repr(name))} \((?![^()]*all rows\))", warning):
            return reworded(
                warning,
                f"the group {name!r} has fewer than {FEWEST_SHOWN} rows, so some of its cells are "
                "empty or nearly so, and sets grew. Label more of its rows, or merge small groups",
            )
    return warning


def _blank(figures: Any) -> Any:
    return {k: _blank(v) for k, v in figures.items()} if isinstance(figures, Mapping) else None


def _cell(cell: Mapping[str, Any], small: set[str]) -> dict[str, Any]:
    """A cell is picked by the true label, so even its size would give away a small group's."""
    hidden = small | {name for name, rows in cell.get("rows", {}).items() if is_small(rows or 0)}
    return {
        key: {name: None if name in hidden else count for name, count in value.items()}
        if isinstance(value, Mapping)
        else value
        for key, value in cell.items()
    }
