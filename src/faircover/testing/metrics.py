"""The conformance check for fairness metrics."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from faircover.core.data.classes import numbered_classes
from faircover.core.interfaces.metric import FairnessMetric, SetMetric
from faircover.core.rates.comparison import Comparison, list_comparisons
from faircover.core.rates.contrast import Counts
from faircover.tally import Tally
from faircover.testing.coverage import check_trials
from faircover.testing.rules import (
    FALSE_ALARM,
    Subject,
    expect,
    global_seed,
    left_unchanged,
    reloaded,
    same,
)
from faircover.testing.samples import sample_rows, shuffled_order

_LEVEL = 0.1
_POPULATION, _SAMPLE = 20_000, 400


def check_metric(metric: str | FairnessMetric, *, classes: int = 4, trials: int = 100) -> None:
    """Raise ``ConformanceError`` unless the metric keeps the rules of its interface.

    It is tried with this many ``classes``. Its contrast's bounds face ``trials`` samples from a
    population whose gap is known.
    """
    check_trials(trials)
    subject = Subject("metric", metric)
    subject.check_options()
    plugin: FairnessMetric = subject.fresh()
    rows = sample_rows(_POPULATION, 0, classes)
    for label in range(classes) if plugin.fixes_label else [-1]:
        _check_cells(subject, plugin, rows.labels[:200], label, classes)
    with subject.rule("shape"):
        names = numbered_classes(classes)
        comparisons = list_comparisons({subject.name: plugin}, names, range(classes))
    groups = rows.groups.codes
    sets = rows.probabilities >= (0.4 + 0.3 * groups[:, None]) / classes
    if isinstance(plugin, SetMetric):
        for comparison in comparisons:
            _check_measure(subject, comparison, sets[:200], rows.labels[:200])

    def counted(comparison: Comparison, index: Tensor | slice) -> Counts:
        tally = Tally.count(sets[index], rows.labels[index], groups[index], 2, [comparison])
        return tally.counts([comparison])[0]

    for comparison in (comparisons[0], comparisons[-1])[: len(comparisons)]:
        contrast, population = comparison.contrast, counted(comparison, slice(None))
        with subject.rule("contrast"):
            _expect_sound_gap(comparison, population)
        with subject.rule("declarations"):
            expect(
                not contrast.rates_are_means
                or np.allclose(contrast.rates(population) * population.rows, population.hits),
                "its contrast sets rates_are_means, but its rates are not hits / rows",
            )
        with subject.rule("bounds"):
            _expect_bounds_with_width(comparison, counted(comparison, slice(_SAMPLE)))
            gap, random = float(contrast.gap(population)), torch.Generator().manual_seed(0)
            wrong = {"upper": 0, "lower": 0, "passes": 0}
            for _ in range(trials):
                counts = counted(
                    comparison, torch.randint(_POPULATION, [_SAMPLE], generator=random)
                )
                wrong["upper"] += not contrast.upper(counts, _LEVEL) >= gap
                wrong["lower"] += not contrast.lower(counts, _LEVEL / 2, at_least=gap) <= gap
                wrong["passes"] += bool(contrast.passes(counts, gap * (1 - 1e-9), _LEVEL))
            for name, times in wrong.items():
                expect(
                    times <= binom.isf(FALSE_ALARM, trials, _LEVEL),
                    f"its contrast's {name} was wrong about the true gap in {times} of {trials} "
                    f"samples, at a level that allows {_LEVEL:.0%}",
                )


def _check_cells(
    subject: Subject, metric: FairnessMetric, labels: Tensor, label: int, classes: int
) -> None:
    inputs = {"labels": labels}
    with subject.rule("inputs unchanged"), left_unchanged(inputs), subject.rule("shape"):
        with global_seed(1):
            cells = metric.cells(labels, label)
        expect(
            isinstance(cells, Mapping)
            and all(
                isinstance(mask, Tensor) and (mask.dtype, mask.shape) == (torch.bool, labels.shape)
                for mask in cells.values()
            ),
            "cells must return a dictionary of boolean masks shaped like labels",
        )

    def agree(found: Mapping[str, Tensor], index: Tensor | slice = slice(None)) -> bool:
        return list(found) == list(cells) and all(same(found[n][index], cells[n]) for n in cells)

    with subject.rule("reproducibility"), global_seed(2):
        expect(agree(metric.cells(labels, label)), "the same labels got other cells")
    with subject.rule("row order"):
        order = shuffled_order(len(labels))
        expect(
            agree(metric.cells(labels[order], label), order.argsort()),
            "a row's cell depends on its position",
        )
    with subject.rule("batch"):
        expect(
            agree(metric.cells(torch.arange(classes), label), labels),
            "a row's cell depends on the other rows, and may depend on its own label only",
        )
    with subject.rule("save and load"):
        expect(agree(reloaded(metric).cells(labels, label)), "it has other cells once loaded")
    if torch.cuda.is_available():
        with subject.rule("devices"):
            expect(agree(metric.cells(labels.cuda(), label)), "CUDA and the CPU give other cells")


def _check_measure(subject: Subject, comparison: Comparison, sets: Tensor, labels: Tensor) -> None:
    sets = torch.cat([sets, torch.zeros_like(sets[:1]), torch.ones_like(sets[:1])])
    labels = torch.cat([labels, labels[:2]])
    with (
        subject.rule("inputs unchanged"),
        left_unchanged({"sets": sets}),
        subject.rule("shape"),
        global_seed(1),
    ):
        values = comparison.measure(sets, labels)
    with subject.rule("reproducibility"), global_seed(2):
        expect(same(comparison.measure(sets, labels), values), "the same sets got other measures")
    with subject.rule("batch"):
        each = [
            comparison.measure(*row) for row in zip(sets.split(1), labels.split(1), strict=True)
        ]
        expect(same(torch.cat(each), values), "a set's measure depends on the other rows")


def _expect_bounds_with_width(comparison: Comparison, counts: Counts) -> None:
    contrast = comparison.contrast
    (low, high), rates = contrast.rate_bounds(counts, _LEVEL), contrast.rates(counts)
    expect(
        (np.isnan(rates) | ((low <= rates) & (rates <= high) & (low < high))).all()
        and not contrast.upper(counts, _LEVEL) <= contrast.gap(counts),
        f"on {_SAMPLE} rows, rate_bounds must enclose the rates with some room, and upper must "
        "exceed the gap. Bounds of no width would pass any gap that happens to look small",
    )


def _expect_sound_gap(comparison: Comparison, counts: Counts) -> None:
    contrast = comparison.contrast
    gap = contrast.gap(counts)
    expect(np.shape(gap) == () and gap >= 0, f"the gap must be one number, at least 0, not {gap}")
    expect(
        np.isclose(contrast.gap(counts.take(np.array([1, 0]))), gap),
        "the gap depends on the order of the groups",
    )
    expect(
        np.isclose(contrast.gap(counts.take(np.array([0, 0]))), 0),
        "two groups with the same counts must have a gap of 0",
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        empty = contrast.gap(counts.map(lambda part: part * [1, 0]))
    expect(np.isnan(empty), f"a group without rows must make the gap NaN, not {empty}")
    hits, group_hits = (np.stack([part] * 3) for part in (counts.hits, counts.group_hits))
    searched = contrast.range_gap(replace(counts, hits=hits, group_hits=group_hits))
    expect(
        np.shape(searched) == (3,) and np.allclose(searched, contrast.range_gap(counts)),
        "rate_range must accept hits with a leading axis, one entry for each threshold",
    )
