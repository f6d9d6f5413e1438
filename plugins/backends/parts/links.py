"""Link prediction by inner products, which UGE and GEAR's generator both train on."""

import torch
from torch import Tensor

from faircover.plugins.backends.layers.sparse import Pattern


def shuffled_products(edges: Pattern, z: Tensor) -> tuple[Tensor, Tensor]:
    """For each edge ``(u, v)``: ``z[u] · z[v']`` for a uniformly drawn ``v'``, and that ``v'``.

    Shuffling the nodes draws every ``v'`` uniformly and keeps the pattern, so nothing is sorted.
    """
    shuffle = torch.randperm(len(z), device=z.device)
    return edges.inner_products(z, z.index_select(0, shuffle)), shuffle[edges.columns]


def one_direction(edges: Pattern) -> Pattern:
    """Each undirected edge once, from an end that is as often the higher-numbered as the lower.

    Negatives start at that end, so a file sorted by group would otherwise favour one group.
    """
    kept = (edges.rows < edges.columns) == ((edges.rows + edges.columns) % 2 == 0)
    return Pattern.of_edges(edges.edge_index[:, kept], edges.height)
