"""Plans the sequences on pilot rows, which certify nothing afterwards."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from faircover.core.data.noise import text_keys
from faircover.core.rates.bounds import Array
from faircover.plugin_api import Criterion, Goal, Rows, Score
from faircover.plugins.strategies.certification.curves import Curve, build_curves, curves_of
from faircover.plugins.strategies.certification.fixed_sequence import FixedSequence

PILOT_SHARE = 0.1
_STEPS = 128
# Starts just above the coverage threshold: (standard errors above it, weight against full sets).
_LOW_STARTS = ((3.0, 0.75), (1.0, 0.75))
_LOWEST_STEP = -5.0
_CLEARLY_UNFAIR = 0.1
_UNLABELLED_FOR_EACH = 2


def in_fixed_order(rows: Rows) -> Rows:
    """Sort by what ``Rows.split`` does not look at, so that the order given cannot matter.

    Rows with the same key may differ in their features, their node or the order of their columns.
    """
    if len(np.unique(rows.keys.cpu().numpy())) == len(rows):
        return rows
    columns = list(rows.probabilities.cpu().numpy().T)
    columns += [text_keys(map(str, c)).numpy() for _, c in sorted((rows.features or {}).items())]
    columns += [] if rows.nodes is None else [rows.nodes.cpu().numpy()]
    return rows.take(torch.from_numpy(np.lexsort(columns)).to(rows.probabilities.device))


def sequence_labels(criterion: Criterion, classwise: bool) -> list[int | None]:
    """The labels that get a threshold of their own, or None alone for a shared one.

    The rate of a metric that fixes no label depends on every threshold, so they move together.
    """
    labels = list(dict.fromkeys(comparison.label for comparison in criterion.comparisons))
    return labels if classwise and None not in labels else [None]


def leans_on_unlabelled(rows: Rows, goal: Goal) -> bool:
    """Whether the unlabelled rows alone should test the gap, and the labelled ones set coverage.

    With fewer, both kinds test it together. This reads counts only, so it spends nothing.
    """
    plenty = len(goal.unlabelled or ()) >= _UNLABELLED_FOR_EACH * len(rows)
    return plenty and not goal.criterion.needs_labels


def with_unlabelled(rows: Rows, goal: Goal) -> Rows:
    """``rows``, joined by the unlabelled ones if some comparison can count those."""
    useful = not all(comparison.needs_labels for comparison in goal.criterion.comparisons)
    return rows.joined(goal.unlabelled) if goal.unlabelled and useful else rows


def plan_sequences(
    pilot: Rows, score: Score, goal: Goal, classwise: bool, floor: float | None = None
) -> list[FixedSequence]:
    """Start at full sets, and again near the coverage threshold unless that is clearly unfair.

    The gap often peaks between the two, and would stop a sequence from the top alone. ``floor`` is
    the coverage threshold, if rows that certify nothing have set it.
    """
    labels = sequence_labels(goal.criterion, classwise)
    if not len(pilot):
        return [FixedSequence(label, np.empty(0), np.empty(0)) for label in labels]
    scores = score.table(pilot)
    table, known = scores.cpu().numpy(), pilot.labels.cpu().numpy()
    true_scores = table[np.arange(len(table)), known][known >= 0]
    curves = build_curves(scores, pilot, goal.criterion)
    if floor is None:
        lowest = near_coverage(true_scores, goal.alpha, _LOWEST_STEP)
        low_starts = [(near_coverage(true_scores, goal.alpha, e), w) for e, w in _LOW_STARTS]
    else:
        lowest, low_starts = floor, [(floor, sum(weight for _, weight in _LOW_STARTS))]
    sequences = []
    for label in labels:
        own = curves_of(curves, label)
        column = table if label is None else table[:, label]
        thresholds = falling_steps([column, true_scores], lowest, [t for t, _ in low_starts])
        weights = np.zeros(len(thresholds))
        weights[:1] = 1.0
        for threshold, weight in low_starts:
            if not clearly_unfair(own, np.array([threshold]))[0]:
                weights[thresholds == threshold] += weight
        sequences.append(FixedSequence(label, thresholds, weights / max(1.0, weights.sum())))
    return sequences


def near_coverage(true_scores: Array, alpha: float, errors: float) -> float:
    """The score that covers ``1 - alpha`` of these rows plus so many standard errors."""
    share = 1 - alpha + errors * math.sqrt(alpha * (1 - alpha) / len(true_scores))
    return float(np.quantile(true_scores, min(max(share, 0), 1), method="higher"))


def falling_steps(samples: Sequence[Array], lowest: float, extra: Sequence[float] = ()) -> Array:
    """Thresholds down to ``lowest``, evenly spread over each sample of scores."""
    steps = [np.array([lowest, *extra])]
    for sample in samples:
        values = sample[np.isfinite(sample) & (sample >= lowest)]
        if len(values):
            steps.append(np.quantile(values, np.linspace(0, 1, _STEPS)))
    rising = np.unique(np.concatenate(steps))
    falling: Array = rising[rising < math.inf][::-1]
    return falling


def clearly_unfair(curves: Sequence[Curve], thresholds: Array) -> Array:
    """Where some gap exceeds its closeness by more than noise. This steers, and decides nothing."""
    unfair = np.zeros(len(thresholds), bool)
    for curve in curves:
        contrast = curve.comparison.contrast
        low, high = contrast.rate_bounds(curve.counts(thresholds), _CLEARLY_UNFAIR)
        unfair |= contrast.spread(high.min(axis=-1), low.max(axis=-1)) > curve.closeness
    return unfair
