"""Counts the gap of a complete population, where a draw may break ties between scores."""

import numpy as np
import torch

from faircover.core.rates.bounds import Array
from faircover.core.rates.contrast import ROUNDING
from faircover.core.rates.tally import Tally
from faircover.plugin_api import Goal, Rows
from faircover.plugins.strategies.certification.complete import raise_groups
from faircover.plugins.strategies.matched.rules import Scored


def has_long_runs(rows: Rows, closeness: float) -> bool:
    """Whether so many rows share a probability that a threshold moves a rate by coarse steps."""
    counts = rows.probabilities[:, 0].unique(return_counts=True)[1]
    return int(counts.max()) > max(2, closeness * len(rows))


def raised(cut: Array, population: Scored, goal: Goal) -> tuple[Array, float]:
    """Raise ``cut`` until the counted gap is within the limit, with ties in the order of draws."""
    scores, draws, found = population.scores, population.draws, cut.copy()
    sets, places, floor = population.sets(cut), np.empty(scores.shape), np.empty(cut.shape[:2])
    cells = {}
    for group, own in enumerate(population.by_group(len(cut))):
        for label in range(scores.shape[1]):
            order = own[np.lexsort([draws[own], scores[own, label]])]
            pairs = np.stack([scores[order, label], draws[order]], axis=1)
            # Rows that no cut can part share a place. A score of minus infinity is always a hit.
            pairs[np.isneginf(pairs[:, 0]), 1] = 1.0
            first = np.append(True, (pairs[1:] != pairs[:-1]).any(axis=1))[: len(own)]
            places[order, label], cells[group, label] = first.cumsum() - 1, pairs[first]
            floor[group, label] = places[own[sets[own, label]], label].max(initial=-1)
    reached, gap = raise_groups(torch.from_numpy(places), goal, torch.from_numpy(floor))
    for group, label in np.argwhere(reached.numpy() > floor).tolist():
        (score, draw), *later = cells[group, label][int(reached[group, label]) :][:2]
        found[group, label] = score, draw if later and later[0][0] == score else 1.0
    return found, gap


def first_within(rules: Array, population: Scored, goal: Goal) -> tuple[Array, float] | None:
    """The first of ``rules`` whose counted gaps are all within their limits, and the widest gap."""
    assert goal.unlabelled is not None
    criterion, groups = goal.criterion, goal.unlabelled.groups
    labels, codes = torch.from_numpy(population.labels), torch.from_numpy(population.groups)
    comparisons, partitions = criterion.comparisons, criterion.pairing.partitions(groups.grouping)
    for rule in rules:
        sets = torch.from_numpy(population.sets(rule))
        counts = Tally.count(sets, labels, codes, len(groups.names), comparisons).counts(
            comparisons
        )
        gaps = [
            (float(c.contrast.gap(family.take(np.flatnonzero(family.rows)))), criterion.limit(c))
            for c, whole in zip(comparisons, counts, strict=True)
            for partition in partitions
            for family in partition.by_family(whole)
            if np.count_nonzero(family.rows) > 1
        ]
        if all(gap <= limit + ROUNDING for gap, limit in gaps):
            return rule, max((gap for gap, _ in gaps), default=0.0)
    return None
