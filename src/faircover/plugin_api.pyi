from .core.data.groups import Grouping, Groups
from .core.data.rows import Graph, Rows
from .core.errors import FaircoverWarning, InputError, PluginError, require
from .core.interfaces.backend import Backend, Progress, Split, TrainingData, TrainingSettings
from .core.interfaces.dataset import UNLABELLED, Dataset, NodeData
from .core.interfaces.formula import Term
from .core.interfaces.metric import FairnessMetric, SetMetric
from .core.interfaces.promise import Claim, Promise
from .core.interfaces.score import Score
from .core.interfaces.strategy import Goal, Strategy, ThresholdTable
from .core.rates.bounds import clopper_pearson
from .core.rates.contrast import Contrast, Counts, Difference, MeanDifference
from .core.rates.criterion import Criterion
from .core.registry import register, resolve
from .core.registry.hooks import Plugin, hookimpl
from .core.registry.ranges import require_at_least
from .core.threshold import conformal_threshold
from .core.warnings import WarningText
from .plugins.backends.bases.classifier import NodeClassifier, cross_entropy
from .plugins.backends.bases.embedding import EmbeddingBackend
from .plugins.backends.bases.neural import NeuralBackend
from .plugins.backends.bases.random_walks import WalkEmbedding
from .plugins.backends.layers.convolutions import GCNLayer
from .plugins.backends.layers.encoder import Encoder
from .plugins.backends.layers.features import project
from .plugins.backends.own_module.backend import ModuleBackend
from .plugins.backends.sampling.batch import Batch
from .plugins.backends.sampling.graph import TrainingGraph
from .plugins.backends.training.trainer import fit_phase
from .plugins.backends.training.validation import Validation
from .plugins.datasets.shared.edges import undirected
from .plugins.strategies.certification.certifying import Certifying
from .plugins.strategies.certification.pilot import in_fixed_order

__all__ = [
    "UNLABELLED",
    "Backend",
    "Batch",
    "Certifying",
    "Claim",
    "Contrast",
    "Counts",
    "Criterion",
    "Dataset",
    "Difference",
    "EmbeddingBackend",
    "Encoder",
    "FaircoverWarning",
    "FairnessMetric",
    "GCNLayer",
    "Goal",
    "Graph",
    "Grouping",
    "Groups",
    "InputError",
    "MeanDifference",
    "ModuleBackend",
    "NeuralBackend",
    "NodeClassifier",
    "NodeData",
    "Plugin",
    "PluginError",
    "Progress",
    "Promise",
    "Rows",
    "Score",
    "SetMetric",
    "Split",
    "Strategy",
    "Term",
    "ThresholdTable",
    "TrainingData",
    "TrainingGraph",
    "TrainingSettings",
    "Validation",
    "WalkEmbedding",
    "WarningText",
    "clopper_pearson",
    "conformal_threshold",
    "cross_entropy",
    "fit_phase",
    "hookimpl",
    "in_fixed_order",
    "project",
    "register",
    "require",
    "require_at_least",
    "resolve",
    "undirected",
]
