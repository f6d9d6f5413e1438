"""A user's edges in the form that ``NodeData`` asks for, with notes on all that this changes."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from faircover.core.rates.bounds import Array
from faircover.core.wording import counted
from faircover.plugins.datasets.shared.edges import no_edges, undirected


@dataclass(frozen=True)
class Edges:
    index: Tensor = field(default_factory=no_edges)
    weights: Tensor | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        sources: ArrayLike,
        targets: ArrayLike,
        nodes: int,
        weights: Array | None = None,
        *,
        listed_once: bool = False,
    ) -> Self:
        """``listed_once`` says that undirected edges are usually given in one direction only."""
        first, second = np.asarray(sources, np.int64), np.asarray(targets, np.int64)
        index, proper = undirected(first, second, nodes), first != second
        keys = np.sort((first * nodes + second)[proper])
        repeats = int((keys[1:] == keys[:-1]).sum())
        one_way, notes = index.shape[1] - (len(keys) - repeats), []
        if one_way and not (listed_once and one_way == index.shape[1] // 2):
            notes.append(
                f"Edges are undirected here: {one_way:,} of {index.shape[1] // 2:,} were given one "
                "way only, and now run both ways."
            )
        dropped = {"self-loop": len(first) - len(keys), "repeated edge": repeats}
        if names := [counted(count, name) for name, count in dropped.items() if count]:
            notes.append(f"Left out: {' and '.join(names)}.")
        if weights is None:
            return cls(index, None, tuple(notes))
        first, second, weights = first[proper], second[proper], np.tile(weights[proper], 2)
        both_ways = np.concatenate([first * nodes + second, second * nodes + first])
        edge = np.searchsorted((index[0] * nodes + index[1]).numpy(), both_ways)
        means = np.bincount(edge, weights) / np.bincount(edge)
        if not np.allclose(means[edge], weights, rtol=1e-5, atol=0):
            notes.append("An edge that was given with several weights has their mean.")
        return cls(index, torch.from_numpy(means).float(), tuple(notes))
