"""What a monitor keeps of one period, and how it knows that period's rows when they come again."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

from faircover.core.rates.bounds import Array
from faircover.core.rates.tally import Tally
from faircover.inputs.independence import one_row_each
from faircover.monitoring.rows import UNKNOWN, among, has_ids


@dataclass(frozen=True)
class Period:
    """``rows`` were given. ``digest`` stands for their scores and groups, and ``order`` for those
    in their order.

    ``pooled`` counts the rows that may share a window with other periods, since none of those has
    their id. ``recalled`` holds all the rows, or in an old period only those that wait for a
    label. ``ungrouped`` are the ids of rows that were left out for lack of a group.
    """

    name: str
    rows: int
    digest: int
    order: int
    tally: Tally
    pooled: Tally
    recalled: Array
    ungrouped: Array

    @cached_property
    def labelled(self) -> int:
        return int(self.tally.label_rows.sum())

    @property
    def recalls_all(self) -> bool:
        return len(self.recalled) == self.rows

    def places_among(self, rows: Array, marks: Array) -> Array | None:
        """Which of these rows are the period's own, if they hold them all."""
        if len(rows) < self.rows:
            return None
        old, everyone = self.recalled, np.arange(len(rows))
        by_id = has_ids(rows) and has_ids(old)
        keys = [own["key"] ^ own["id"] * by_id for own in (rows, old)]
        for own in (everyone[: self.rows], everyone[-self.rows :], everyone[among(*keys)]):
            same = len(own) == self.rows and digest_of(marks[own]) == self.digest
            if same and (not by_id or among(old["id"], rows["id"][own]).all()):
                return own
        # States of version 1 have the digest of these rows alone.
        own = everyone[one_row_each(torch.tensor(rows["id"].copy()))]
        same = len(own) == self.rows and digest_of(marks[own]) == self.digest
        return own if same and len(own) < len(rows) and not self.order else None

    def pair_with(self, rows: Array, marks: Array) -> tuple[Array, Array]:
        """For the period's own rows again: the recalled row of each, and whether that is sure."""
        old, by_id = self.recalled, has_ids(rows) and has_ids(self.recalled)
        keys = [own["id" if by_id else "key"] for own in (old, rows)]
        if order_of(marks) != self.order or (keys[0] != keys[1]).any():
            before, now = (
                np.lexsort((own["label"] == UNKNOWN, own["key"], key))
                for own, key in zip((old, rows), keys, strict=True)
            )
            old = old[before[np.argsort(now)]]
        _, kinds, counts = np.unique(keys[1], return_inverse=True, return_counts=True)
        return old, (counts[kinds] == 1) | by_id


def digest_of(marks: Array, before: int = 0) -> int:
    return (before + int(marks.view(np.uint64).sum())) % 2**64


def order_of(marks: Array) -> int:
    return xxh3_64_intdigest(marks.astype("<i8").tobytes())
