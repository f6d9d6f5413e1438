"""The splits of the fair-GNN literature, node for node as their authors' code draws them."""

import random

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from faircover.core.interfaces.dataset import GivenSplit

_THEIR_SEED = 20


def nifty_split(labels: pl.Series, training_nodes: int) -> GivenSplit:
    """Of each of two classes: equally many train, a quarter validates and a quarter tests."""
    generator = random.Random(_THEIR_SEED)
    classes = [_shuffled(labels.cast(pl.Int64) == label, generator) for label in (0, 1)]
    parts = zip(*(_cut(nodes, training_nodes // 2) for nodes in classes), strict=True)
    train, validation, test = (_mask(np.concatenate(part), len(labels)) for part in parts)
    source = (
        "that of Agarwal, Lakkaraju and Zitnik (2021), which trains on equally many nodes of each "
        "class"
    )
    return GivenSplit("published", source, train, validation, test)


def fairgnn_split(labels: pl.Series, training_nodes: int, test_rest: bool = False) -> GivenSplit:
    """A few labelled nodes train, a quarter validates and a quarter tests.

    With ``test_rest`` Dai and Wang both validate and test on all that do not train. A model that
    was chosen on the pool has no promise there, so the validating quarter stays out of it.
    """
    nodes = _shuffled(labels >= 0, random.Random(_THEIR_SEED))
    train, validation, test = (_mask(part, len(labels)) for part in _cut(nodes, training_nodes))
    source = "that of Dai and Wang (2021)"
    if test_rest:
        test = _mask(nodes, len(labels)) & ~train & ~validation
        source += ", except that they validate on the test nodes, and here the two are kept apart"
    return GivenSplit("published", source, train, validation, test)


def _shuffled(chosen: pl.Series, generator: random.Random) -> NDArray[np.int64]:
    nodes = chosen.fill_null(False).arg_true().to_list()
    generator.shuffle(nodes)
    return np.array(nodes, np.int64)


def _cut(nodes: NDArray[np.int64], training_nodes: int) -> list[NDArray[np.int64]]:
    first_half, validation, test = np.split(nodes, [len(nodes) // 2, 3 * len(nodes) // 4])
    return [first_half[:training_nodes], validation, test]


def _mask(nodes: NDArray[np.int64], count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.bool).index_fill(0, torch.from_numpy(nodes), True)
