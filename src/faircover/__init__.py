"""Fair conformal prediction: sets that cover the truth and treat sensitive groups alike."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from faircover.core.audit import Auditor, audit
    from faircover.core.audit_report import AuditReport
    from faircover.core.backend import Backend, Split, TrainingData, TrainingSettings
    from faircover.core.contrast import Contrast, Counts, Difference
    from faircover.core.dataset import Dataset, NodeData
    from faircover.core.errors import FaircoverWarning, InputError, PluginError
    from faircover.core.groups import Groups
    from faircover.core.hooks import Plugin, hookimpl
    from faircover.core.metric import Criterion, FairnessMetric
    from faircover.core.predictor import ConformalPredictor
    from faircover.core.registry import register, resolve
    from faircover.core.rows import Graph, Rows
    from faircover.core.score import Score
    from faircover.core.strategy import Goal, Promise, Strategy
    from faircover.core.threshold import conformal_threshold
    from faircover.experiments.compare import compare
    from faircover.experiments.run import run
    from faircover.studies.study import study

    __version__: str

# Each name is imported when first used, so that `faircover --help` loads no torch.
_MODULES = {
    "core.audit": "Auditor audit",
    "core.audit_report": "AuditReport",
    "core.backend": "Backend Split TrainingData TrainingSettings",
    "core.contrast": "Contrast Counts Difference",
    "core.dataset": "Dataset NodeData",
    "core.errors": "FaircoverWarning InputError PluginError",
    "core.groups": "Groups",
    "core.hooks": "Plugin hookimpl",
    "core.metric": "Criterion FairnessMetric",
    "core.predictor": "ConformalPredictor",
    "core.registry": "register resolve",
    "core.rows": "Graph Rows",
    "core.score": "Score",
    "core.strategy": "Goal Promise Strategy",
    "core.threshold": "conformal_threshold",
    "experiments.compare": "compare",
    "experiments.run": "run",
    "studies.study": "study",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

__all__ = [
    "AuditReport",
    "Auditor",
    "Backend",
    "ConformalPredictor",
    "Contrast",
    "Counts",
    "Criterion",
    "Dataset",
    "Difference",
    "FaircoverWarning",
    "FairnessMetric",
    "Goal",
    "Graph",
    "Groups",
    "InputError",
    "NodeData",
    "Plugin",
    "PluginError",
    "Promise",
    "Rows",
    "Score",
    "Split",
    "Strategy",
    "TrainingData",
    "TrainingSettings",
    "audit",
    "compare",
    "conformal_threshold",
    "hookimpl",
    "register",
    "resolve",
    "run",
    "study",
]

if not TYPE_CHECKING:  # hidden, so that a type checker still catches a misspelt name

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name == "plots":
            return import_module(f"{__name__}.plots")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
