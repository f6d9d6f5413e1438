"""Edge lists in the form that ``NodeData`` asks for."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def undirected(sources: ArrayLike, targets: ArrayLike, nodes: int) -> Tensor:
    """Both directions of every edge, sorted, without repeats or self-loops: ``(2, edges)``.

    ``sources`` and ``targets`` give each edge's ends, as numbers below ``nodes``.

    >>> undirected([2, 0, 1], [0, 2, 1], nodes=3)
    tensor([[0, 2],
            [2, 0]])
    """
    first, second = np.asarray(sources, np.int64), np.asarray(targets, np.int64)
    # One integer an edge, sorted in place: ten million edges need no more than a few copies.
    keys = np.concatenate([first * nodes + second, second * nodes + first])
    keys = keys[np.tile(first != second, 2)]
    keys.sort()
    new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=new[1:])
    keys = keys[new]
    edge_index = np.empty((2, len(keys)), np.int64)
    np.divmod(keys, nodes, out=(edge_index[0], edge_index[1]))
    return torch.from_numpy(edge_index)


def no_edges() -> Tensor:
    """The edges of a table."""
    return torch.empty((2, 0), dtype=torch.long)
