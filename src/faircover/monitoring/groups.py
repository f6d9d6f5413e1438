"""The groups that a monitor has seen, and sums of counts that were made before some of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch

from faircover.core.data.columns import fold
from faircover.core.data.groups import MAX_GROUPS, Grouping, is_unnamed
from faircover.core.errors import require
from faircover.core.rates.bounds import Array
from faircover.core.rates.tally import Tally
from faircover.core.wording import listed


@dataclass
class KnownGroups:
    """Every group so far, in the order of the rows of each period's tally.

    ``calibrated`` are the names of the predictor's groups.
    """

    calibrated: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    values: list[tuple[str, ...]] = field(default_factory=list)

    @property
    def grouping(self) -> Grouping:
        return Grouping.of(self.columns, self.values)

    def in_order(self, table: dict[str, Array]) -> dict[str, Array]:
        """The columns in the order that the monitor counts by. Others are an error."""
        own, given = list(map(fold, self.columns)), {fold(name): name for name in table}
        if own and sorted(own) == sorted(given):
            return {given[name]: table[given[name]] for name in own}
        nameless = all(map(is_unnamed, self.columns)) or all(map(is_unnamed, table))
        require(
            not own or (len(own) == len(table) and nameless),
            f"the monitor counts by {listed(self.columns)}, and these rows are grouped by "
            f"{listed(list(table))}. Give the same columns, or start a new state",
        )
        return table

    def places(self, grouping: Grouping) -> list[int]:
        """Where each of these groups is counted. New ones go last."""
        known = {tuple(map(fold, values)): place for place, values in enumerate(self.values)}
        given = list(map(grouping.values_of, grouping.combinations))
        new = [values for values in given if tuple(map(fold, values)) not in known]
        if any(map(is_unnamed, self.columns + grouping.columns)) and len(new) == len(given) > 1:
            # Where a column has no name, only its values can show that it is another.
            own = self.grouping.names
            require(
                len(own) < 2
                or set(map(fold, own + grouping.names)) <= {*map(fold, self.calibrated)},
                f"the monitor counts the groups {listed(own)}, and these rows have only others: "
                f"{listed(grouping.names)}. Give the same column, or start a new state",
            )
        require(len(known) + len(new) <= MAX_GROUPS, f"there are over {MAX_GROUPS:,} groups")
        known |= {tuple(map(fold, values)): len(self.values) + n for n, values in enumerate(new)}
        self.columns, self.values = self.columns or grouping.columns, self.values + new
        return [known[tuple(map(fold, values))] for values in given]

    def total(self, tallies: Iterable[Tally]) -> Tally:
        """Their sum, with a row for each group, also for those that came later."""
        first, *others = tallies
        if not others and len(first.set_kinds) == len(self.values):
            return first
        total = first.map(
            lambda part: torch.nn.functional.pad(part, (0, 0, 0, len(self.values) - len(part)))
        )
        for tally in others:
            for whole, part in zip(total.parts, tally.parts, strict=True):
                whole[: len(part)] += part
        return total
