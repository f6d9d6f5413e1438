"""Scores that look at one row at a time, and so never need the whole table in memory."""

from dataclasses import dataclass

from torch import Tensor

from faircover.core.interfaces.score import as_thresholds
from faircover.plugin_api import Rows
from faircover.plugins.scores.shared.nonempty import NonemptyOption


@dataclass(kw_only=True)
class BlockwiseScore(NonemptyOption):
    """Works through the rows in blocks that fit the cache."""

    def table(self, rows: Rows) -> Tensor:
        return rows.blockwise(lambda block, _: self(block))

    def true_label(self, rows: Rows) -> Tensor:
        return rows.blockwise(lambda block, _: self.block_true_label(block))

    def below(self, rows: Rows, thresholds: Tensor | float) -> Tensor:
        limits = as_thresholds(thresholds, rows)
        if len(rows) == 1:
            return self.block_below(rows, limits)
        by_row = limits.dim() == 2 and len(limits) > 1
        return rows.blockwise(
            lambda block, where: self.block_below(block, limits[where] if by_row else limits)
        )

    def block_true_label(self, rows: Rows) -> Tensor:
        return self(rows).gather(1, rows.labels[:, None])[:, 0]

    def block_below(self, rows: Rows, thresholds: Tensor) -> Tensor:
        return self(rows) <= thresholds
