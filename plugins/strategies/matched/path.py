"""Orders the labels' choices of thresholds into one list of rules, cheapest coverage first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from faircover.core.rates.bounds import Array

_RULES = 400


@dataclass(frozen=True)
class Choices:
    """For one label or all: cuts ``(choices, groups, 2)``, with the size and coverage of each."""

    label: int | None
    cuts: Array
    sizes: Array
    coverages: Array

    @classmethod
    def measured(
        cls,
        label: int | None,
        cuts: Array,
        keys: Sequence[Array],
        values: Sequence[Array],
        rows: int,
    ) -> "Choices":
        """``keys`` holds each group's scores, and ``values`` what each of them covers."""
        sizes, coverages = np.zeros((2, len(cuts)))
        for own, worth, (thresholds, limits) in zip(
            keys, values, cuts.transpose(1, 2, 0), strict=True
        ):
            order = own.argsort()
            left, right = (own[order].searchsorted(thresholds, side) for side in ("left", "right"))
            covered = np.append(0, worth[order].cumsum())
            sizes += left + limits * (right - left)
            coverages += covered[left] + limits * (covered[right] - covered[left])
        # The mean cut breaks ties, so that full sets come last.
        order = np.lexsort([np.nan_to_num(cuts[..., 0]).clip(-9, 9).mean(axis=1), sizes])
        return cls(label, cuts[order], sizes[order] / rows, coverages[order] / rows)

    def prices(self) -> Array:
        """For each step to the next choice: the size per unit of coverage, smoothed to rise."""
        blocks: list[list[float]] = []
        for size, coverage in zip(np.diff(self.sizes), np.diff(self.coverages), strict=True):
            blocks.append([size + 1e-12, coverage, 1])
            while (
                len(blocks) > 1 and blocks[-2][1] * blocks[-1][0] <= blocks[-1][1] * blocks[-2][0]
            ):
                blocks[-2:] = [np.add(blocks[-2], blocks[-1]).tolist()]
        table = np.array(blocks).reshape(-1, 3)
        return np.repeat(table[:, 0] / table[:, 1].clip(min=1e-15), table[:, 2].astype(int))


def merged(choices: Sequence[Choices], alpha: float) -> Array:
    """Each rule's choice for each label: ``(rules, labels)``, thinned out if there are many."""
    owners = np.repeat(np.arange(len(choices)), [len(own.sizes) - 1 for own in choices])
    order = np.concatenate([own.prices() for own in choices]).argsort(kind="stable")
    gains = np.concatenate([np.diff(own.coverages) for own in choices])[order]
    coverages = sum(own.coverages[0] for own in choices) + np.append(0, gains.cumsum())
    steps = np.arange(len(coverages))
    if len(steps) > _RULES:
        misses = alpha * np.concatenate(
            [np.geomspace(1 / alpha, 2, _RULES // 8), np.linspace(2, 0, _RULES)]
        )
        reached = np.maximum.accumulate(coverages / max(coverages.max(), 1e-300))
        steps = np.unique([*reached.searchsorted(1 - misses).clip(max=steps[-1]), steps[-1]])
    ordered = owners[order]
    return np.stack(
        [np.flatnonzero(ordered == k).searchsorted(steps) for k in range(len(choices))], axis=1
    )
