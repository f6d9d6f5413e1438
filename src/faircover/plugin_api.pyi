from .auditing.verdict import round_up
from .core.data.columns import as_text, factorize, fold
from .core.data.groups import Grouping, Groups
from .core.data.noise import text_keys
from .core.data.rows import Graph, Rows
from .core.errors import FaircoverWarning, InputError, PluginError, require
from .core.interfaces.backend import (
    Backend,
    Progress,
    Split,
    TrainingData,
    TrainingSettings,
    no_progress,
)
from .core.interfaces.dataset import UNLABELLED, Dataset, GivenSplit, NodeData
from .core.interfaces.formula import Term
from .core.interfaces.metric import FairnessMetric, SetMetric
from .core.interfaces.promise import Claim, Promise
from .core.interfaces.score import Score, as_thresholds
from .core.interfaces.strategy import Goal, Strategy, ThresholdTable
from .core.rates.bounds import Array, beta_exceedance, clopper_pearson
from .core.rates.comparison import Comparison
from .core.rates.contrast import ROUNDING, Contrast, Counts, Difference, MeanDifference
from .core.rates.criterion import Criterion
from .core.rates.pairing import Pairing, Partition
from .core.rates.tally import Tally
from .core.registry import register, resolve
from .core.registry.hooks import Plugin, hookimpl
from .core.registry.ranges import require_at_least, require_positive, require_rate, require_share
from .core.threshold import conformal_rank, conformal_threshold, rows_needed, threshold_warnings
from .core.warnings import WarningText, first_few
from .core.wording import counted, is_small, listed
from .plugins.backends.bases.classifier import NodeClassifier, cross_entropy
from .plugins.backends.bases.embedding import EmbeddingBackend
from .plugins.backends.bases.neural import NeuralBackend
from .plugins.backends.bases.plain import PlainNetwork
from .plugins.backends.bases.random_walks import WalkEmbedding
from .plugins.backends.layers.convolutions import GATLayer, GCNLayer, LinearLayer, SAGELayer
from .plugins.backends.layers.encoder import Encoder
from .plugins.backends.layers.features import project, standardising
from .plugins.backends.layers.sparse import Pattern, SparseMatrix
from .plugins.backends.own_module.backend import ModuleBackend
from .plugins.backends.sampling.batch import Adjacency, Batch
from .plugins.backends.sampling.graph import TrainingGraph
from .plugins.backends.sampling.loading import fresh_loader, single_loader
from .plugins.backends.training.constancy import constancy_penalty
from .plugins.backends.training.trainer import fit_phase
from .plugins.backends.training.validation import Validation
from .plugins.datasets.shared.edges import undirected
from .plugins.datasets.shared.notes import sensitive_note
from .plugins.datasets.shared.sources import Source, raw_folders
from .plugins.datasets.shared.tables import Attribute, SourceTable, TableDataset
from .plugins.scores.shared.blockwise import BlockwiseScore
from .plugins.scores.shared.nonempty import NonemptyOption
from .plugins.scores.shared.ranked import Place, RankedScore
from .plugins.strategies.certification.certificate import cell_size
from .plugins.strategies.certification.certifying import Certifying, check_delta
from .plugins.strategies.certification.complete import count_gap, counted_promise, raise_groups
from .plugins.strategies.certification.curves import Curve, build_curves, curves_of
from .plugins.strategies.certification.diagnosis import Diagnosis
from .plugins.strategies.certification.exact_search import smallest_acceptable
from .plugins.strategies.certification.fixed_sequence import FixedSequence, simulated_passes
from .plugins.strategies.certification.full_sets import check_met_when_always_included
from .plugins.strategies.certification.no_rule import no_rule_error
from .plugins.strategies.certification.pilot import (
    PILOT_SHARE,
    falling_steps,
    in_fixed_order,
    leans_on_unlabelled,
    near_coverage,
    plan_sequences,
    sequence_labels,
    with_unlabelled,
)
from .plugins.strategies.certification.whole_rules import certify_rule
from .plugins.strategies.thresholds.by_label import LabelThresholds
from .plugins.strategies.thresholds.nested import conformal_step, last_miss
from .plugins.strategies.thresholds.partition import thresholds_within

__all__ = [
    "PILOT_SHARE",
    "ROUNDING",
    "UNLABELLED",
    "Adjacency",
    "Array",
    "Attribute",
    "Backend",
    "Batch",
    "BlockwiseScore",
    "Certifying",
    "Claim",
    "Comparison",
    "Contrast",
    "Counts",
    "Criterion",
    "Curve",
    "Dataset",
    "Diagnosis",
    "Difference",
    "EmbeddingBackend",
    "Encoder",
    "FaircoverWarning",
    "FairnessMetric",
    "FixedSequence",
    "GATLayer",
    "GCNLayer",
    "GivenSplit",
    "Goal",
    "Graph",
    "Grouping",
    "Groups",
    "InputError",
    "LabelThresholds",
    "LinearLayer",
    "MeanDifference",
    "ModuleBackend",
    "NeuralBackend",
    "NodeClassifier",
    "NodeData",
    "NonemptyOption",
    "Pairing",
    "Partition",
    "Pattern",
    "Place",
    "PlainNetwork",
    "Plugin",
    "PluginError",
    "Progress",
    "Promise",
    "RankedScore",
    "Rows",
    "SAGELayer",
    "Score",
    "SetMetric",
    "Source",
    "SourceTable",
    "SparseMatrix",
    "Split",
    "Strategy",
    "TableDataset",
    "Tally",
    "Term",
    "ThresholdTable",
    "TrainingData",
    "TrainingGraph",
    "TrainingSettings",
    "Validation",
    "WalkEmbedding",
    "WarningText",
    "as_text",
    "as_thresholds",
    "beta_exceedance",
    "build_curves",
    "cell_size",
    "certify_rule",
    "check_delta",
    "check_met_when_always_included",
    "clopper_pearson",
    "conformal_rank",
    "conformal_step",
    "conformal_threshold",
    "constancy_penalty",
    "count_gap",
    "counted",
    "counted_promise",
    "cross_entropy",
    "curves_of",
    "factorize",
    "falling_steps",
    "first_few",
    "fit_phase",
    "fold",
    "fresh_loader",
    "hookimpl",
    "in_fixed_order",
    "is_small",
    "last_miss",
    "leans_on_unlabelled",
    "listed",
    "near_coverage",
    "no_progress",
    "no_rule_error",
    "plan_sequences",
    "project",
    "raise_groups",
    "raw_folders",
    "register",
    "require",
    "require_at_least",
    "require_positive",
    "require_rate",
    "require_share",
    "resolve",
    "round_up",
    "rows_needed",
    "sensitive_note",
    "sequence_labels",
    "simulated_passes",
    "single_loader",
    "smallest_acceptable",
    "standardising",
    "text_keys",
    "threshold_warnings",
    "thresholds_within",
    "undirected",
    "with_unlabelled",
]
