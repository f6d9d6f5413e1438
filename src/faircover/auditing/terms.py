"""What an audit or a monitor is asked to judge."""

from dataclasses import dataclass
from typing import Any

from faircover.core.errors import require
from faircover.core.rates.criterion import Closeness
from faircover.inputs.group_options import GroupOptions


@dataclass(frozen=True, kw_only=True)
class Terms(GroupOptions):
    """The arguments that every form of ``audit`` takes, as they were given."""

    metrics: Any = None
    closeness: Closeness | None = None
    positive_labels: Any = None
    confidence: float = 0.95
    min_coverage: float | None = None
    max_referral: float | None = None
    strict: bool = False
    accept_hollow: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "confidence", float(self.confidence))
        require(
            0.5 <= self.confidence < 1,
            f"confidence must be at least 0.5 and below 1, got {self.confidence}",
        )
        for name in ("min_coverage", "max_referral"):
            value = getattr(self, name)
            require(value is None or 0 < value < 1, f"{name} must be between 0 and 1, got {value}")
