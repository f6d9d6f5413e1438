"""Watches which rows a fit uses, and refuses calibration and test rows that are among them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer

from faircover.core.errors import InputError, require
from faircover.lightning.history import History
from faircover.lightning.inference import unrounded, with_originals
from faircover.lightning.loaders import Source, as_one_batch, each_loader
from faircover.lightning.readers import Part, Reader
from faircover.lightning.reading import Reading, from_every_rank
from faircover.lightning.row_keys import RowKeys
from faircover.plugins.backends.shared.classifier import NodeClassifier
from faircover.plugins.backends.shared.weights import fingerprint

Sources = Mapping[str, Sequence[Source]]
"""By part, what the loaders of a fit read."""

_VOID = "so the coverage guarantee does not hold. Calibrate on rows that serve for nothing else"
_FLATTERS = "so the report would flatter the predictor. Test on other rows"
_PURPOSE = {"train": "training", "validation": "validation"}
_MOST_WITHOUT_IDS = 1_000_000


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
    earlier, present = history.id_keys.get(part), read.rows.id_keys()
    if earlier is None or present is None or keys.ids is None or keys.nodes:
        return 0
    # Those checkpoints have no labels to tell ids that start again in each loader.
    counts_rows = keys.ids.min() >= 0 and keys.ids.max() <= len(keys) != len(earlier)
    return 0 if counts_rows else int(torch.isin(present, earlier).sum())


def _earlier_marks(read: Reading) -> list[str]:
    """How earlier releases told one set of calibration rows from another: see ``History.void``."""
    counts = np.unique(read.rows.columns["labels", ""].astype(str), return_counts=True)[1]
    positions = read.source.positions
    items = torch.empty(0, dtype=torch.long) if positions is None else positions.sort().values
    return [fingerprint({"labels": torch.from_numpy(counts), "items": items}), str(len(read.rows))]


class _Loader:
    """One loader's rows. It is watched for as long as each pass brings new ids."""

    def __init__(self, loader: Any) -> None:
        self.loader, self.source = loader, Source.of(loader)
        self.rows: RowKeys | None = None
        self.pending: list[RowKeys] = []
        self.count, self.is_open = 0, True
        self.latest: RowKeys | None = None  # of the batch whose step is running

    def add(self, rows: RowKeys) -> None:
        self.pending.append(replace(rows, size=self.source.size))
        self.count += len(rows) * (rows.ids is None)

    def so_far(self) -> RowKeys | None:
        parts = self.pending if self.rows is None else [self.rows, *self.pending]
        return RowKeys.join(parts) if self.pending else self.rows

    def retired(self) -> Self:
        """Its keys alone, so that its data can be freed."""
        self.loader, self.source = None, Source.of(None)
        return self

    def is_new_to(self, earlier: Sequence[Self]) -> bool:
        if (rows := self.so_far()) is None:
            return False
        seen = [keys for each in earlier if (keys := each.so_far()) is not None]
        if rows.ids is None:
            return sum(map(len, seen)) < _MOST_WITHOUT_IDS
        return not any(s.ids is not None and np.isin(rows.ids, s.ids).all() for s in seen)

    def end_pass(self, world_size: int) -> None:
        before = self.rows
        ranks = from_every_rank(self.pending and [RowKeys.join(self.pending)], world_size)
        self.pending = [rows for rank in ranks for rows in rank]
        self.rows, self.pending = self.so_far(), []
        self.is_open = _ids_in(self.rows) > _ids_in(before)
        if self.rows is not None and self.rows.nodes and self.is_open:
            # Numbers within a batch change from pass to pass, and the nodes do not.
            self.is_open = self.rows.has_one_label_an_id


def _ids_in(rows: RowKeys | None) -> int:
    return 0 if rows is None or rows.ids is None else len(np.unique(rows.ids))


class FitWatcher:
    """Writes what it sees into ``history``, after what that holds of earlier fits."""

    def __init__(self, history: History, reader: Reader, ignore_index: int | None) -> None:
        self.history, self._reader, self._ignore_index = history, reader, ignore_index
        self._earlier = dict(history.rows)
        history.choosers = list(history.choosers or [])
        self._loaders: dict[Part, dict[int, list[_Loader]]] = {"train": {}, "validation": {}}
        self._choosing: set[int] = set()
        self._logged_before: set[str] = set()
        self._logged_in_validation: set[str] = set()

    def _watch(self, part: Part, index: int, loader: Any) -> _Loader:
        versions = self._loaders[part].setdefault(index, [])
        if not versions or versions[-1].loader is not loader:  # as when reloaded each epoch
            if versions:
                last = versions.pop()
                versions += [last.retired()] * last.is_new_to(versions)
            versions.append(_Loader(loader))
        return versions[-1]

    def see(self, trainer: Trainer, part: Part, batch: Any, index: int = 0) -> None:
        """Note a batch before its step, which may alter it."""
        if part == "train":
            batches = dict(enumerate(each_loader(trainer.train_dataloader, batch)))
        else:
            loaders = each_loader(trainer.val_dataloaders)
            batches = {index: (loaders[min(index, len(loaders) - 1)][0], batch)}
        for place, (loader, its_batch) in batches.items():
            watched = self._watch(part, place, loader)
            is_wanted = watched.is_open and watched.count < _MOST_WITHOUT_IDS
            watched.latest = self._keys(trainer, part, its_batch) if is_wanted else None
            if watched.latest is not None:
                watched.add(watched.latest)

    def name_rows(self, part: Part, index: int, outputs: Any) -> None:
        """Take the ids that a step returned, if its batch gave none."""
        ids = outputs.get("ids") if isinstance(outputs, Mapping) else None
        if ids is None or index not in self._loaders[part]:
            return
        watched = self._loaders[part][index][-1]
        latest = watched.latest
        if watched.is_open and (latest is None or latest.ids is None):
            named = RowKeys.of(ids, None, None)
            if latest is not None:
                watched.count -= len(watched.pending.pop())
                named = replace(latest, ids=named.ids) if len(latest) == len(named) else named
            watched.add(named)

    def _keys(self, trainer: Trainer, part: Part, batch: Any) -> RowKeys | None:
        try:
            if (known := self._reader.known(batch, part)) is None:
                return None
            ids, labels = (unrounded(column, "ids", trainer) for column in known[:2])
        except (IndexError, InputError):  # these batches need not look like calibration batches
            return None
        rows = RowKeys.of(ids, labels, known.inputs, known.nodes)
        if self._ignore_index is not None and rows.labels is not None:
            return rows.take(rows.labels != self._ignore_index)
        return rows

    def begin_validation(self, trainer: Trainer) -> None:
        self._logged_before = set(trainer.callback_metrics)
        for index, (loader, _) in enumerate(each_loader(trainer.val_dataloaders)):
            watched = self._watch("validation", index, loader)  # even on a rank without a batch
            watched.pending, watched.count = [], 0  # those of the sanity check

    def find_choosers(self, trainer: Trainer, module: LightningModule) -> None:
        """After a validation run, find out what its logged values steer."""
        self._logged_in_validation |= set(trainer.callback_metrics) - self._logged_before
        for name, monitor in _monitors(trainer, module):
            if monitor is None or monitor in self._logged_in_validation:
                one = re.search(r"/dataloader_idx_(\d+)$", monitor or "")
                every = range(len(each_loader(trainer.val_dataloaders)))
                self._choosing |= {int(one[1])} if one else set(every)
                self.history.choosers = sorted({*(self.history.choosers or []), name})

    def end_pass(self, part: Part, world_size: int) -> bool:
        """Pool what the ranks saw; each must call this. Returns whether any loader was watched."""
        watched = [each[-1] for each in self._loaders[part].values() if each[-1].is_open]
        for loader in watched:
            loader.end_pass(world_size)
        return bool(watched)

    def record(self) -> None:
        """Bring the history up to date, with no word to other ranks."""
        for part in self._loaders:
            seen = [rows for each in self._serving(part) if (rows := each.so_far()) is not None]
            self.history.rows[part] = [*self._earlier.get(part, []), *seen]

    def sources(self) -> dict[str, list[Source]]:
        return {part: [each.source for each in self._serving(part)] for part in self._loaders}

    def foreseen(self, trainer: Trainer) -> History:
        """The history as it will be, where the loaders' rows can be told before they are run."""
        self.record()
        rows = defaultdict(list, {part: list(each) for part, each in self.history.rows.items()})
        for part in self._loaders:
            for each in self._serving(part):
                if (batch := as_one_batch(each.loader)) is not None:
                    with with_originals(trainer):
                        converted = trainer.precision_plugin.convert_input(batch)
                        if (keys := self._keys(trainer, part, converted)) is not None:
                            rows[part].append(replace(keys, size=each.source.size))
        return replace(self.history, rows=rows)

    def _serving(self, part: Part) -> list[_Loader]:
        return [
            loader
            for index, versions in self._loaders[part].items()
            for loader in versions
            if part == "train" or index in self._choosing
        ]


def _monitors(trainer: Trainer, module: LightningModule) -> list[tuple[str, str | None]]:
    """What steers this fit, and by which logged value. A backend keeps its best epoch itself."""
    found: list[tuple[str, str | None]] = [
        (type(callback).__name__, callback.monitor)
        for callback in getattr(trainer, "callbacks", [])
        if getattr(callback, "monitor", None) and getattr(callback, "save_top_k", 1) != 0
    ]
    schedules = [c for c in trainer.lr_scheduler_configs if c.reduce_on_plateau and c.monitor]
    found += [(type(config.scheduler).__name__, config.monitor) for config in schedules]
    return found + [(type(module).__name__, None)] * isinstance(module, NodeClassifier)
