"""Conformance checks for plugins, to call from any test suite.

Each takes a name or an instance, returns None, and raises ``ConformanceError`` at the first rule
that the plugin breaks.
"""

from faircover.testing.backends import check_backend
from faircover.testing.datasets import check_dataset
from faircover.testing.metrics import check_metric
from faircover.testing.rules import ConformanceError
from faircover.testing.scores import check_score
from faircover.testing.strategies import check_strategy

__all__ = [
    "ConformanceError",
    "check_backend",
    "check_dataset",
    "check_metric",
    "check_score",
    "check_strategy",
]
