"""Observed gaps, and what they would be if the groups meant nothing."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import ndtri
from torch import Tensor

from faircover.auditing.figures import headline_figures
from faircover.core.data.rows import Rows
from faircover.core.errors import InputError
from faircover.core.rates.bounds import Array
from faircover.core.rates.comparison import (
    Comparison,
    list_comparisons,
    positive_positions,
    resolve_metrics,
)
from faircover.core.rates.contrast import Counts, Difference
from faircover.core.rates.tally import Tally
from faircover.core.registry import registry
from faircover.core.wording import number
from faircover.experiments.row_values import RowValues

SHUFFLES = 200


def figures(tally: Tally, comparisons: Sequence[Comparison] = ()) -> dict[str, float]:
    """Coverage, size, their gaps, and ``"<metric> gap"`` for each metric; NaN if undefined."""
    found: dict[str, Any] = headline_figures(tally)
    for comparison, counted in zip(comparisons, tally.counts(comparisons), strict=True):
        key = f"{comparison.metric} gap"
        found[key] = np.maximum(found.get(key, 0.0), comparison.contrast.gap(counted))
    return {key: float(value) for key, value in found.items()}


def metric_gaps(values: RowValues, comparisons: Sequence[Comparison]) -> dict[str, float | None]:
    found = figures(values.tally(comparisons), comparisons)
    return {c.metric: number(found[f"{c.metric} gap"]) for c in comparisons}


def every_comparison(classes: tuple[str, ...], positive_labels: Any) -> list[Comparison]:
    """Those of each registered metric, since meeting one can widen the others."""
    positives = positive_positions(positive_labels, classes)
    found = []
    for offer in registry.offers("metric"):
        with suppress(InputError):  # one that needs options, or does not suit these classes
            found += list_comparisons(resolve_metrics(offer.plugin.name), classes, positives)
    return found


def every_metric_gap(sets: Tensor, rows: Rows, positive_labels: Any) -> dict[str, float | None]:
    comparisons = every_comparison(rows.classes, positive_labels)
    return metric_gaps(RowValues.of(sets, rows, comparisons), comparisons)


def shuffled_figures(
    values: RowValues, comparisons: Sequence[Comparison]
) -> dict[str, dict[str, float | None]]:
    """The mean and the 95th percentile of each figure when groups are dealt out at random."""
    rows = values.rows
    generator = np.random.default_rng(rows.seed % 2**64)
    codes, group_rows = rows.groups.codes.numpy(), rows.groups.sizes().numpy()
    labels = rows.labels.numpy()

    def dealt(column: Array, among: Array) -> Array:
        """Each group's sum of ``column``, once a shuffle of the rows ``among``."""
        own, kept = codes[among], column[among]
        sums = [
            np.bincount(own, generator.permutation(kept), len(group_rows)) for _ in range(SHUFFLES)
        ]
        return np.array(sums)

    def spread(column: Array) -> Array:
        sums = dealt(column, np.ones(len(codes), bool))
        return Difference().gap(Counts(sums, group_rows, sums, group_rows))

    draws = {
        "coverage_gap": spread(values.covered),
        "size_gap": spread(values.sizes),
    }
    for comparison in comparisons:
        # Within the cell, or a group with few rows in it would be dealt more, and look less noisy.
        inside = comparison.members.numpy()[labels]
        measured = values.measured(comparison)
        hits, cell_rows = dealt(measured, inside), np.bincount(codes[inside], None, len(group_rows))
        counts = Counts(hits, cell_rows, hits + dealt(measured, ~inside), group_rows)
        key = f"{comparison.metric} gap"
        draws[key] = np.maximum(draws.get(key, 0.0), comparison.contrast.gap(counts))
    columns = {key: defined(drawn) for key, drawn in draws.items()}
    return {
        key: {
            "mean": mean(column),
            "high": float(np.quantile(column, 0.95)) if len(column) else None,
        }
        for key, column in columns.items()
    }


def size_gap_interval(values: RowValues, level: float) -> list[float] | None:
    """A normal-theory interval for the gap in mean set size. No verdict rests on it."""
    groups = values.rows.groups
    sizes, codes, counts = values.sizes, groups.codes.numpy(), groups.sizes().numpy()
    if len(counts) < 2 or counts.min() < 2:
        return None
    means = np.bincount(codes, sizes) / counts
    variances = np.bincount(codes, (sizes - means[codes]) ** 2) / (counts - 1) / counts
    pairs = ~np.eye(len(counts), dtype=bool)
    differences = np.subtract.outer(means, means)[pairs]
    errors = np.sqrt(np.add.outer(variances, variances))[pairs]
    low = (differences + ndtri(level / pairs.sum()) * errors).max()
    return [max(0.0, float(low)), float((differences - ndtri(level) * errors).max())]


def defined(values: Sequence[float] | Array) -> Array:
    array = np.asarray(values, float)
    kept: Array = array[~np.isnan(array)]
    return kept


def mean(values: Sequence[float] | Array) -> float | None:
    """The mean of the defined values; None if there is none."""
    kept = defined(values)
    return float(kept.mean()) if len(kept) else None
