"""Range checks for options, each given as ``name=value``. NaN fails them all."""

import math

from faircover.core.errors import require


def require_positive(**options: float) -> None:
    """Refuses an option that is not above 0, or not finite."""
    for name, value in options.items():
        require(0 < value < math.inf, f"{name} must be positive, got {value}")


def require_share(**options: float) -> None:
    """Refuses an option outside [0, 1]."""
    for name, value in options.items():
        require(0 <= value <= 1, f"{name} must be from 0 to 1, got {value}")


def require_rate(**options: float) -> None:
    """Refuses an option outside [0, 1)."""
    for name, value in options.items():
        require(0 <= value < 1, f"{name} must be at least 0 and below 1, got {value}")
