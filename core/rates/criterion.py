"""What must hold between groups: metrics, their limits, labels, and who is compared."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from faircover.core.errors import require
from faircover.core.interfaces.metric import FairnessMetric, SetMetric, has_condition
from faircover.core.rates.comparison import (
    Comparison,
    list_comparisons,
    positive_positions,
    resolve_metrics,
)
from faircover.core.rates.limit import Limit
from faircover.core.rates.pairing import Pairing
from faircover.core.registry.options import normalize

Closeness = float | Mapping[str, float]


@dataclass(frozen=True)
class Criterion:
    """Metrics whose gaps must all be at most ``closeness``, over the ``positive_labels``.

    ``by_metric`` holds each as a ``Limit``. Where those differ, or ``pairing`` compares only some
    groups, a strategy that ignores both is stricter than it need be: ``closeness`` is the least.
    """

    metrics: Mapping[str, FairnessMetric]
    closeness: float
    classes: tuple[str, ...]
    positive_labels: tuple[int, ...]
    by_metric: Mapping[str, Limit] = field(default_factory=dict)
    pairing: Pairing = field(default_factory=Pairing)

    @classmethod
    def build(
        cls,
        metrics: Any,
        closeness: Closeness,
        classes: tuple[str, ...],
        positive_labels: Any = None,
        pairing: Pairing | None = None,
    ) -> Self:
        """From the user's own terms: names or instances, and labels by name or position."""
        resolved = resolve_metrics(metrics)
        require_fixed_cells(resolved)
        limits = limits_of(resolved, closeness, len(classes), positive_labels)
        least = (
            min(each.bound for each in limits.values()) if limits else check_closeness(closeness)
        )
        positives = positive_positions(positive_labels, classes)
        return cls(resolved, least, classes, positives, limits, pairing or Pairing())

    @cached_property
    def limits(self) -> Mapping[str, float]:
        """Each metric's closeness."""
        return {name: limit.bound for name, limit in self.by_metric.items()}

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return list_comparisons(self.metrics, self.classes, self.positive_labels)

    @property
    def needs_labels(self) -> bool:
        """Whether some rate can be counted only on rows with a true label."""
        return any(comparison.needs_labels for comparison in self.comparisons)

    @property
    def sees_sets(self) -> bool:
        """Whether some metric is a ``SetMetric``, whose rates depend on every threshold."""
        return sees_sets(self.metrics)

    def limit(self, comparison: Comparison) -> float:
        """The closeness of this comparison's metric."""
        return self.limits.get(comparison.metric, self.closeness)

    def __str__(self) -> str:
        names, labels = list(self.metrics), ""
        if len(self.positive_labels) < len(self.classes) and any(
            metric.fixes_label for metric in self.metrics.values()
        ):
            labels = f" (labels {', '.join(self.classes[k] for k in self.positive_labels)})"
        if len(set(self.limits.values())) > 1:
            each = (f"the {name} gap is at most {limit:g}" for name, limit in self.limits.items())
            return f"{' and '.join(each)}{labels}{self.pairing}"
        gaps = f"the {names[0]} gap" if len(names) == 1 else f"every gap in {', '.join(names)}"
        return f"{gaps}{labels} is at most {self.closeness:g}{self.pairing}"


def sees_sets(metrics: Mapping[str, FairnessMetric]) -> bool:
    return any(isinstance(metric, SetMetric) for metric in metrics.values())


def require_fixed_cells(metrics: Mapping[str, FairnessMetric]) -> None:
    for name, metric in metrics.items():
        text = f"the rows that {name} counts depend on the sets, so it can only be audited"
        require(not has_condition(metric), text)


def check_closeness(closeness: Any, largest: float = 1.0) -> float:
    hints = {1.0: "at most 1 (0.1 is ten points)", math.inf: "a number"}
    hint = hints.get(largest, f"at most {largest:g}")
    require(
        hasattr(closeness, "__float__") and 0 < closeness <= largest,
        f"closeness must be above 0 and {hint}, got {closeness!r}",
    )
    return float(closeness)


def limits_of(
    metrics: Mapping[str, FairnessMetric],
    closeness: Closeness | None,
    classes: int,
    labels: Any = None,
) -> dict[str, Limit]:
    """Each metric's limit, from one closeness or from a mapping by name. None sets no bound."""
    given = dict.fromkeys(metrics, closeness)
    if isinstance(closeness, Mapping):
        # A metric's options may be left out of its name.
        spellings = {normalize(name.partition(":")[0]): name for name in metrics}
        spellings |= {normalize(name): name for name in metrics}
        given = {spellings.get(normalize(str(key)), str(key)): c for key, c in closeness.items()}
        require(
            given.keys() == metrics.keys(),
            f"closeness names {', '.join(given) or 'nothing'}, and the metrics are "
            f"{', '.join(metrics) or 'none'}. Give one for each metric",
        )
    limits = {}
    for name, metric in metrics.items():
        largest = metric.largest(classes) if isinstance(metric, SetMetric) else 1.0
        gap = math.inf if closeness is None else check_closeness(given[name], largest)
        limits[name] = Limit(metric, labels if metric.fixes_label else None, gap_at_most=gap)
    return limits
