"""Undoes what ``DistributedSampler`` does to a loader, so that each row counts once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.utils.data import DistributedSampler

from faircover.core.errors import InputError, require
from faircover.lightning.loaders import sampler_of
from faircover.lightning.outputs import Outputs, graphs_in, numbered_apart


@contextmanager
def unsharded(loader: Any) -> Iterator[None]:
    """Make ``loader`` give every item once, even if it has a ``DistributedSampler``."""
    sampler = sampler_of(loader)
    if not isinstance(sampler, DistributedSampler):
        yield
        return
    items = len(sampler.dataset)  # type: ignore[arg-type]
    whole = {"num_replicas": 1, "rank": 0, "num_samples": items, "total_size": items}
    before = {name: getattr(sampler, name) for name in whole}
    vars(sampler).update(whole)
    try:
        yield
    finally:
        vars(sampler).update(before)


def from_every_rank(value: Any, world_size: int) -> list[Any]:
    if world_size == 1:
        return [value]
    values = [None] * world_size
    # Gathering fills buffers in place, which NCCL cannot do to inference tensors.
    with torch.inference_mode(False):
        torch.distributed.all_gather_object(values, value)
    return values


@contextmanager
def refusing_together(world_size: int) -> Iterator[None]:
    """Raise one rank's refusal on all, or the others would wait for it. Each must come here."""
    try:
        yield
    except InputError as error:
        from_every_rank(str(error), world_size)
        raise
    for refusal in filter(None, from_every_rank(None, world_size)):
        raise InputError(refusal)


@dataclass(frozen=True)
class Shard:
    """One rank's test batches. ``trimmed`` says that they hold no row of another rank."""

    batches: list[Outputs]
    trimmed: bool

    @classmethod
    def of(cls, batches: list[Outputs], loader: Any) -> Self:
        """Drop the padding, where it can be found without ids: it is a rank's last item."""
        sampler = sampler_of(loader)
        if not isinstance(sampler, DistributedSampler):
            return cls(batches, trimmed=False)
        items = len(sampler.dataset)  # type: ignore[arg-type]
        own = len(range(sampler.rank, items, sampler.num_replicas))
        size = getattr(loader.batch_sampler, "batch_size", None if loader.batch_sampler else 1)
        if own >= len(sampler) or (size and len(batches) * size <= own):
            return cls(batches, trimmed=True)
        if size is None:
            return cls(batches, trimmed=False)
        starts = range(0, len(batches) * size, size)
        items_in = [min(size, len(sampler) - start) for start in starts]
        if items_in[-1] == 1:
            return cls(batches[:-1], trimmed=True)
        if items_in == [len(batch) for batch in batches]:
            return cls([*batches[:-1], batches[-1].take(slice(-1))], trimmed=True)
        return cls(batches, trimmed=False)


def each_row_once(shards: Sequence[Shard], ignore_index: int | None) -> Outputs:
    """Join the ranks' labelled test rows, without those that a rank only repeats."""
    ranks = numbered_apart([shard.batches for shard in shards])
    shards = [
        Shard([batch.labelled(ignore_index) for batch in batches], shard.trimmed)
        for batches, shard in zip(ranks, shards, strict=True)
    ]
    if len(shards) == 1 or all(shard.trimmed for shard in shards):
        return Outputs.join([batch for shard in shards for batch in shard.batches], "test")
    kept, seen = [], torch.empty(0, dtype=torch.long)
    # Ranks may cut one graph in different ways, and then a node's id differs between them.
    cut_alike = len({frozenset(graphs_in(batches)) for batches in ranks if batches}) <= 1
    for shard in shards:
        if any(map(len, shard.batches)):
            rows = Outputs.join(shard.batches, "test")
            keys = rows.id_keys()
            require(
                keys is not None and cut_alike,
                "cannot tell which test rows several ranks have seen: give the rows ids, or "
                "test on one device",
            )
            assert keys is not None
            kept.append(rows.take(~torch.isin(keys, seen).numpy()))
            seen = torch.cat([seen, keys])
    return Outputs.join(kept, "test")
