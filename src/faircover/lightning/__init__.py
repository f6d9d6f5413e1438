"""faircover inside your own Lightning script: a callback, and metrics in torchmetrics form."""

from faircover.fairness_metrics.torchmetrics import (
    Coverage,
    CoverageGap,
    FairnessGap,
    GroupCoverage,
    GroupSetSize,
    SetSize,
    SizeGap,
)
from faircover.lightning.callback import ConformalCallback
from faircover.lightning.checkpoint import load_predictor
from faircover.lightning.readers import Fields, Nodes
from faircover.plugins.backends.shared.packages import share_pyg_data_modules

share_pyg_data_modules()

__all__ = [
    "ConformalCallback",
    "Coverage",
    "CoverageGap",
    "FairnessGap",
    "Fields",
    "GroupCoverage",
    "GroupSetSize",
    "Nodes",
    "SetSize",
    "SizeGap",
    "load_predictor",
]
