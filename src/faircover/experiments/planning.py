"""Planning from a pilot: what other numbers of rows would give, and whether more would help."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from faircover.core.data.rows import Rows
from faircover.core.errors import require
from faircover.core.interfaces.backend import Progress
from faircover.core.warnings import WarningText
from faircover.core.wording import counted, round_up
from faircover.experiments.evaluation import Evaluation
from faircover.experiments.method import Method, Resampling

MAX_ROWS = 2_000_000
_ENDLESS_ROWS, _ENDLESS_ENTRIES = 200_000, 4_000_000
# Sets count as close to others within this share of the plain size.
_CLOSE = 0.05
_SMALL_CELL = 30


def list_resamplings(
    splits: int, calibration_size: float, rows: int | Sequence[int] | None, unlabelled_rows: int
) -> list[Resampling]:
    """One for each number of ``rows``, from the fewest up; without them, splits of the table."""
    sizes = sorted(set(np.atleast_1d([] if rows is None else rows).tolist()))
    require(
        all(isinstance(n, int) and 2 <= n <= MAX_ROWS for n in [*sizes, unlabelled_rows or 2]),
        f"rows= and unlabelled_rows= take whole numbers from 2 to {MAX_ROWS:,}",
    )
    default = Resampling(splits, calibration_size, unlabelled_size=unlabelled_rows)
    require(
        not sizes or calibration_size == Resampling.calibration_size,
        "give rows= or calibration_size=, not both",
    )
    return [replace(default, calibration_size=n, drawn=True) for n in sizes] or [default]


def about_pilot(rows: Rows, method: Method, resamplings: Sequence[Resampling]) -> Iterator[str]:
    """Rows that are drawn from a small cell repeat its accidents."""
    _, cell, count = _smallest_cell(rows, method)
    if resamplings[0].drawn and count < _SMALL_CELL:
        yield WarningText(
            "small_pilot",
            f"{cell} has {counted(count, 'row')} here. Drawn rows only repeat those, so figures "
            "for more rows are rough",
        )


def advise(
    rows: Rows,
    method: Method,
    fewest: Resampling,
    results: Sequence[Mapping[str, Any]],
    progress: Progress,
) -> dict[str, Any]:
    """Why a method's sets are larger than plain ones, at the ``fewest`` rows that were tried.

    The part that remains with far more rows is the model's doing, and the rest the rows'.
    """
    first = results[0]
    endless = max(
        min(_ENDLESS_ROWS, _ENDLESS_ENTRIES // len(rows.classes)), 2 * results[-1]["rows"]
    )

    def size_of(own: Method, pool: Rows) -> float:
        once = Resampling(1, endless, drawn=True)
        return float(Evaluation.of([pool], own, once, progress).per_split("mean_size")[0])

    size, plain = first["mean_size"], size_of(method.baseline(), replace(rows, features=None))
    close = size - plain <= _CLOSE * plain
    limit = size if close else min(size, size_of(method, rows))
    text = f"With {first['rows']:,} rows, sets hold {size:.2f} labels, and plain ones {plain:.2f}. "
    cause, group, needed = None, None, None
    if close:
        text += "More rows would gain little."
    elif limit - plain > max(size - limit, _CLOSE * plain):
        cause = "model"
        text += (
            f"The model is the limit: with {endless:,} rows they would still hold {limit:.2f}, so "
            "no number of rows will help much. A fairer model, a larger closeness or another "
            "strategy may."
        )
    else:
        cause, (group, _, _) = "rows", _smallest_cell(rows, method)
        comparisons = method.auditor(rows.classes).comparisons
        labelled = any(comparison.needs_labels for comparison in comparisons)
        more = 0 if labelled else fewest.unlabelled_rows(len(rows))
        total = _rows_to_come_close(results, more, limit, _CLOSE * plain, endless)
        share = float(rows.groups.sizes()[rows.groups.names.index(group)]) / len(rows)
        needed = round_up(max(1.0, share * (total - first["rows"] - more)))
        kind = (
            "Unlabelled rows will do"
            if method.uses_unlabelled and not labelled
            else "They need labels"
        )
        text += (
            f"More rows would help, down to {limit:.2f}. The smallest cell is in the group "
            f"{group!r}: about {needed:,} more rows of it, with the others in proportion, would "
            f"come close to that. {kind}."
        )
    return {
        **{key: first[key] for key in ("strategy", "closeness")},
        **{"cause": cause, "plain_size": plain, "limit_size": limit},
        **{"group": group, "more_group_rows": needed, "text": text},
    }


def _rows_to_come_close(
    results: Sequence[Mapping[str, Any]], more: int, limit: float, close: float, most: int
) -> float:
    """What the rows cost falls with the square root of their number, from the last too few."""
    counts = [result["rows"] + more for result in results]
    excess = [result["mean_size"] - limit for result in results]
    last = max((index for index, value in enumerate(excess) if value > close), default=0)
    guess = counts[last] * max(2.0, (excess[last] / close) ** 2)
    return float(min(guess, *counts[last + 1 : last + 2], most))


def _smallest_cell(rows: Rows, method: Method) -> tuple[str, str, int]:
    """Its group, its description and its rows."""
    names, cells = rows.groups.names, []
    for comparison in method.auditor(rows.classes).comparisons:
        sizes = rows.groups.codes[comparison.counted(rows.labels)].bincount(minlength=len(names))
        group = names[int(sizes.argmin())]
        cells.append((group, comparison.describe(group), int(sizes.min())))
    return min(cells, key=lambda cell: cell[2])
