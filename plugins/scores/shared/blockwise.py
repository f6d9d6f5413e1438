"""Scores that look at one row at a time, and so never need the whole table in memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from faircover.core.data.rows import blocks
from faircover.core.interfaces.score import as_thresholds
from faircover.plugin_api import Rows
from faircover.plugins.scores.shared.nonempty import NonemptyOption

_MOST_THREADS = 4  # past a few, they mostly wait for the interpreter's lock


@dataclass(kw_only=True)
class BlockwiseScore(NonemptyOption):
    """Works through the rows in blocks that fit the cache."""

    def table(self, rows: Rows) -> Tensor:
        return blockwise(rows, lambda block, _: self(block))

    def true_label(self, rows: Rows) -> Tensor:
        return blockwise(rows, lambda block, _: self.block_true_label(block))

    def below(self, rows: Rows, thresholds: Tensor | float) -> Tensor:
        limits = as_thresholds(thresholds, rows)
        if len(rows) == 1:
            return self.block_below(rows, limits)
        by_row = limits.dim() == 2 and len(limits) > 1
        return blockwise(
            rows, lambda block, where: self.block_below(block, limits[where] if by_row else limits)
        )

    def block_true_label(self, rows: Rows) -> Tensor:
        return self(rows).gather(1, rows.labels[:, None])[:, 0]

    def block_below(self, rows: Rows, thresholds: Tensor) -> Tensor:
        return self(rows) <= thresholds


def blockwise(rows: Rows, compute: Callable[[Rows, slice], Tensor]) -> Tensor:
    """Join ``compute(block of rows, its slice)`` over blocks, to bound time and memory.

    On the CPU the blocks are shared among as many threads as torch is set to use.
    """
    first, *rest = blocks(rows.probabilities)
    if not rest:
        return compute(rows, first)
    head = compute(rows.take(first), first)
    result = head.new_empty((len(rows), *head.shape[1:]))
    result[first] = head
    if not result.is_cpu:
        for block in rest:
            result[block] = compute(rows.take(block), block)
        return result
    target = result.numpy()  # torch's own copy would start threads within these threads

    def fill(block: slice) -> None:
        target[block] = compute(rows.take(block), block).numpy()

    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_THREADS)) as threads:
        list(threads.map(fill, rest))
    return result
