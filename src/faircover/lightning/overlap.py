"""Refuses calibration and test rows that also served for something else."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from faircover.core.errors import InputError, require
from faircover.lightning.history import History
from faircover.lightning.loaders import Source
from faircover.lightning.reading import Reading
from faircover.lightning.row_keys import RowKeys
from faircover.plugins.backends.shared.weights import fingerprint

Sources = Mapping[str, Sequence[Source]]
"""By part, what the loaders of a fit read."""

_VOID = "so the coverage guarantee does not hold. Calibrate on rows that serve for nothing else"
_FLATTERS = "so the report would flatter the predictor. Test on other rows"
_PURPOSE = {"train": "training", "validation": "validation"}


def check_calibration_rows(read: Reading, history: History, sources: Sources) -> None:
    rows = f"of the {len(read.rows):,} calibration rows"
    _check(read, "train", history, sources, f"{rows} are also training rows", _VOID)
    if history.choosers or (history.choosers is None and read.of_backend):
        through = f", through {' and '.join(history.choosers)}" if history.choosers else ""
        what = f"{rows} are also validation rows, which choose the weights{through}"
        _check(read, "validation", history, sources, what, _VOID)
    for mark in _earlier_marks(read) if history.void else ():
        if part := history.void.get(mark):
            raise InputError(
                f"when these weights were saved, some {rows} were found to be {_PURPOSE[part]} "
                f"rows too, {_VOID}"
            )


def check_test_rows(
    test: Reading, calibration: Reading, history: History, sources: Sources
) -> None:
    rows = f"of the {len(test.rows):,} test rows are also"
    shared = _shared(test, "calibration", [calibration.keys], [calibration.source])
    require(
        not shared,
        f"{shared:,} {rows} calibration rows, {_FLATTERS}{_if_they_differ(test, 'calibration')}",
    )
    _check(test, "train", history, sources, f"{rows} training rows", _FLATTERS)


def _check(
    read: Reading, part: str, history: History, sources: Sources, what: str, effect: str
) -> None:
    seen = history.rows.get(part, [])
    shared = _shared(read, part, seen, sources.get(part, ())) or _in_checkpoint(read, part, history)
    require(not shared, f"{shared:,} {what}, {effect}{_if_they_differ(read, part)}")
    marked = 0 if seen else int(read.marked(part).sum())
    require(
        not marked,
        f"{marked:,} {what}, as the graph marks them, {effect}. If these weights never saw those "
        f"nodes, say so with Nodes({part}=None)",
    )


def _if_they_differ(read: Reading, part: str) -> str:
    if not read.keys.nodes:
        return ". If they only look alike, give each row an id that no other part has"
    if part == "calibration" or read.of_backend:
        return ""
    return f". If other nodes serve for {_PURPOSE[part]}, name them with Nodes({part}=...)"


def _shared(read: Reading, part: str, seen: Sequence[RowKeys], sources: Sequence[Source]) -> int:
    """The most rows that any one kind of evidence proves to be in ``part`` too."""
    keys, rows, source = read.keys, read.rows, read.source
    # Outside the fit itself, a graph with other features is another graph.
    augmented = part == "train" and (bool(sources) or not keys.nodes)
    counts = [keys.count_among(other, augmented=augmented) for other in seen]
    # Unless an item is a graph, whose nodes serve many parts.
    is_by_row = source.positions is not None and len(source.positions) == len(rows) + rows.ignored
    if is_by_row and not keys.nodes:
        # The shared items may be those without a label.
        counts += [source.items_among(other) - rows.ignored for other in sources]
    marked = read.marked(part)
    if marked.any() and (
        read.of_backend
        or any(other.has_graphs_of(source) for other in sources)
        or any(other.has_all_of(keys.take(marked)) for other in seen)
    ):
        counts.append(int(marked.sum()))
    return max([0, *counts])


def _in_checkpoint(read: Reading, part: str, history: History) -> int:
    keys, digests = read.keys, history.digests.get(part, [])
    if digests and {keys.digest(), replace(keys, labels=None).digest()} & set(digests):
        return len(keys)
    earlier, own = history.id_keys.get(part), read.rows.id_keys()
    if earlier is None or own is None or keys.ids is None or keys.nodes:
        return 0
    # Those checkpoints have no labels to tell ids that start again in each loader.
    counts_rows = keys.ids.min() >= 0 and keys.ids.max() <= len(keys) != len(earlier)
    return 0 if counts_rows else int(torch.isin(own, earlier).sum())


def _earlier_marks(read: Reading) -> list[str]:
    """How earlier releases told one set of calibration rows from another: see ``History.void``."""
    counts = np.unique(read.rows.columns["labels", ""].astype(str), return_counts=True)[1]
    positions = read.source.positions
    items = torch.empty(0, dtype=torch.long) if positions is None else positions.sort().values
    return [fingerprint({"labels": torch.from_numpy(counts), "items": items}), str(len(read.rows))]
