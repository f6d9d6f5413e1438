"""What an audit counts in each row's set, kept row by row so that splits can be averaged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from faircover.core.data.rows import Rows
from faircover.core.rates.bounds import Array
from faircover.core.rates.comparison import Comparison
from faircover.core.rates.tally import Outcomes, Tally


@dataclass(frozen=True)
class RowValues:
    """``values`` has a row for each of ``rows``: those of one set, or their mean over several.

    Every count is a sum of these values, so the tally of a mean is the mean of the tallies.
    Only this class knows what the columns are. They serve ``comparisons``, and no others.
    """

    values: Tensor
    rows: Rows
    comparisons: Sequence[Comparison]

    @classmethod
    def of(cls, sets: Tensor, rows: Rows, comparisons: Sequence[Comparison] = ()) -> Self:
        outcomes = Outcomes.of(sets, rows.labels, comparisons)
        return cls(torch.cat(outcomes.parts, dim=1), rows, comparisons)

    def _outcomes(self, comparisons: Sequence[Comparison] = ()) -> Outcomes:
        classes, measured = len(self.rows.classes), [c for c in self.comparisons if c.set_metric]
        *parts, measures, squares = self.values.split(
            [classes, classes, 2, *[len(measured)] * 2], 1
        )
        place = {id(comparison): column for column, comparison in enumerate(measured)}
        wanted = [place[id(c)] for c in comparisons if c.set_metric]
        included, alone, extremes = parts
        return Outcomes(included, alone, extremes, measures[:, wanted], squares[:, wanted])

    def tally(self, comparisons: Sequence[Comparison] = ()) -> Tally:
        """The counts for some of ``self.comparisons``."""
        labels, groups = self.rows.labels, self.rows.groups
        outcomes = self._outcomes(comparisons)
        return Tally.sum(outcomes, labels, groups.codes, len(groups.names), comparisons)

    @property
    def covered(self) -> Array:
        return self._outcomes().included.gather(1, self.rows.labels[:, None])[:, 0].double().numpy()

    @property
    def sizes(self) -> Array:
        return self._outcomes().included.sum(dim=1).double().numpy()

    def measured(self, comparison: Comparison) -> Array:
        """What ``comparison`` measures on each row, whether or not the row is in its cell."""
        values = self._outcomes([comparison]).values(self.rows.labels, [comparison])
        return values[:, 0].double().numpy()
