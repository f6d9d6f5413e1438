"""What a predictor is asked for. A calibration keeps its own copy, which never changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from faircover.auditing.terms import check_ratios
from faircover.core.data.classes import MAX_CLASSES
from faircover.core.errors import require
from faircover.core.interfaces.metric import FairnessMetric
from faircover.core.interfaces.strategy import Strategy, check_claim
from faircover.core.rates.criterion import Closeness, Criterion, limits_of, sees_sets
from faircover.core.rates.pairing import Pairing
from faircover.core.registry import registry
from faircover.inputs.group_options import GroupOptions


@dataclass(frozen=True)
class Settings(GroupOptions):
    """The arguments of ``ConformalPredictor``, but for its plugins."""

    alpha: float
    closeness: Closeness | None
    positive_labels: Any
    seed: int
    classes: tuple[str, ...] | None
    logits: bool
    positive_class: str | None

    def check(self, strategy: Strategy, metrics: Mapping[str, FairnessMetric]) -> None:
        """Refuse what is out of range, and what the strategy would ignore."""
        require(
            isinstance(self.alpha, Real) and 0 < float(self.alpha) < 1,
            f"alpha must be between 0 and 1 (0.1 asks for 90% coverage), got {self.alpha!r}",
        )
        require(isinstance(self.seed, Integral), f"seed must be a whole number, got {self.seed!r}")
        name = registry.name_of("strategy", strategy)
        check_claim(strategy, name)
        if not strategy.uses_criterion:
            require(
                not metrics and self.closeness is None and self.positive_labels is None,
                f"the strategy {name} ignores metric, closeness and positive_labels, so it would "
                "not enforce them. Choose a strategy that does, or leave them out and audit the "
                "sets",
            )
            require(
                self.pairing == Pairing(),
                f"the strategy {name} bounds no gap, so it ignores separately=True and "
                "reference_group=. Leave them out, and give them to the audit",
            )
            return
        require(metrics, f"the strategy {name} needs a metric, which has no default")
        require(
            self.closeness is not None,
            f"the strategy {name} needs a closeness, the largest gap that you accept, such as 0.1",
        )
        classes = len(self.classes or range(MAX_CLASSES))
        check_ratios(metrics, limits_of(metrics, self.closeness, classes))
        require(
            strategy.uses_set_metrics or not sees_sets(metrics),
            f"the strategy {name} cannot enforce a metric of the whole set, as one of "
            f"{', '.join(metrics)} is. Choose a strategy that can",
        )

    def criterion(
        self, metrics: Mapping[str, FairnessMetric], classes: tuple[str, ...]
    ) -> Criterion | None:
        if self.closeness is None:
            return None
        return Criterion.build(metrics, self.closeness, classes, self.positive_labels, self.pairing)
