"""A period's rows as one array, which is counted, compared with rows that come again, and saved."""

from typing import Any

import numpy as np
import polars as pl
import torch

from faircover.auditing.auditor import Auditor
from faircover.core.data.classes import label_positions
from faircover.core.data.groups import Groups, group_columns
from faircover.core.data.noise import probability_keys, uniform
from faircover.core.errors import require
from faircover.core.rates.bounds import Array
from faircover.core.warnings import warn
from faircover.inputs.arrays import as_id_keys, as_numbers
from faircover.inputs.groups import skipping
from faircover.monitoring.groups import KnownGroups

UNKNOWN = -1
"""A label or a group that a row lacks."""
REPEAT, RETURNING, FIRST = range(3)
"""A row's role: not counted, counted in its period alone, or also in windows of several."""


def blank_rows(count: int, classes: int) -> Array:
    """``key`` stands for the probabilities, ``id`` is 0 without ids, and ``sets`` holds bits."""
    fields = [("key", "<i8"), ("id", "<i8"), ("label", "<i2"), ("group", "<i2"), ("role", "i1")]
    rows = np.zeros(count, np.dtype([*fields, ("sets", "u1", (-(-classes // 8),))]))
    rows["label"], rows["group"], rows["role"] = UNKNOWN, UNKNOWN, FIRST
    return rows


def read_rows(
    auditor: Auditor,
    known: KnownGroups,
    numbers: Any,
    sets: Array,
    labels: Any,
    groups: Any,
    ids: Any,
) -> Array:
    """``numbers`` are the probabilities or, without them, the sets again."""
    count = len(sets)
    require(count, "there are no rows in this period")
    rows, table = blank_rows(count, sets.shape[1]), group_columns(auditor.as_counted(groups))
    given = {"group": next(iter(table.values()))}
    if labels is not None:
        given["label"] = label_positions(labels, auditor.classes, optional=True).numpy()
    if ids is not None:
        given["id"] = as_id_keys(ids).numpy()
    for name, column in given.items():
        require(len(column) == count, f"{name}s must have {count} rows, as probabilities has")
    rows["label"], rows["id"] = given.get("label", UNKNOWN), given.get("id", 0)
    kept = np.ones(count, bool)
    if auditor.terms.skips_missing:
        table, lacking = skipping(table, auditor.terms.separately)
        # A cap on referrals is about all rows, and those without a group are often referred.
        kept = ~lacking | bool(auditor.terms.max_referral)
    if not kept.all():
        warn("skipped_rows", "rows without a group were left out")
    if kept.any():
        own = {name: column[kept] for name, column in known.in_order(table).items()}
        coded = Groups.from_values(own, batch=True)
        rows["group"][kept] = np.array(known.places(coded.grouping))[coded.codes.numpy()]
    values = as_numbers(numbers, "probabilities").cpu().double().reshape(count, -1).nan_to_num(2)
    rows["key"], rows["sets"] = probability_keys(values).numpy(), np.packbits(sets, axis=1)
    return rows


def has_ids(rows: Array) -> bool:
    return bool(rows["id"].any())


def waiting(rows: Array) -> Array:
    """A mask of the rows that can still get a label by their id."""
    return np.asarray((rows["label"] == UNKNOWN) & (rows["id"] != 0) & (rows["role"] != REPEAT))


def among(keys: Array, others: Array) -> Array:
    """``np.isin`` by hashing, which is much faster on 64-bit keys."""
    return pl.Series(keys).is_in(pl.Series(others).implode()).to_numpy(writable=True)


def mostly_distinct(rows: Array) -> bool:
    """Whether their scores vouch for these rows, so that no others would have the same."""
    return len(np.unique(rows["key"])) > max(5, len(rows) / 2)


def one_of_each_id(rows: Array) -> Array:
    """A mask of one row an id: at random, but the same in whatever order the rows come."""
    ids = rows["id"]
    if not has_ids(rows) or len(np.unique(ids)) == len(ids):
        return np.ones(len(rows), bool)
    content = ids ^ rows["key"] ^ rows["group"].astype(np.int64) << 48
    # The labels play no part in which scores count. Of equal rows, one with a label does.
    picked = among(content, content[_least(ids, _draws(content))])
    draws = _draws(content ^ rows["label"].astype(np.int64) << 32)
    return _least(ids, draws + (rows["label"] == UNKNOWN) + 2 * ~picked)


def _draws(keys: Array) -> Array:
    """A draw for each key. Equal keys get different ones."""
    order = np.argsort(keys)
    turns = np.empty(len(keys), np.int64)
    turns[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return uniform(torch.from_numpy(keys + turns), 0).numpy()


def _least(ids: Array, values: Array) -> Array:
    order, mask = np.argsort(values), np.zeros(len(ids), bool)
    mask[order[np.unique(ids[order], return_index=True)[1]]] = True
    return mask
