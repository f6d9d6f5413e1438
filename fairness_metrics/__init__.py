"""The built-in fairness metrics. Their torchmetrics form is in ``faircover.lightning``."""

from faircover.plugin_api import Plugin, hookimpl

_METRICS = [
    ("demographic_parity", "parity:DemographicParity", "Groups get each label equally often"),
    (
        "equal_opportunity",
        "parity:EqualOpportunity",
        "Groups get each label equally often when it is true",
    ),
    (
        "predictive_equality",
        "parity:PredictiveEquality",
        "Groups get each label equally often when it is false",
    ),
    (
        "equalized_odds",
        "parity:EqualizedOdds",
        "Groups get each label equally often, both when it is true and when false",
    ),
    ("equalized_coverage", "parity:EqualizedCoverage", "Groups are covered equally often"),
    (
        "disparate_impact",
        "parity:DisparateImpact",
        "Groups get each label equally often, by ratio; closeness 0.2 is four fifths",
    ),
    (
        "predictive_parity",
        "parity:PredictiveParity",
        "A label in the set raises its chance of being true equally in all groups",
    ),
    (
        "referral_parity",
        "sets:ReferralParity",
        "Groups are referred to a person equally often",
    ),
    ("decision_parity", "sets:DecisionParity", "Groups get each decision equally often"),
    (
        "decision_ratio",
        "sets:DecisionRatio",
        "Groups get each decision equally often, by ratio; closeness 0.2 is four fifths",
    ),
    (
        "wrong_decision_parity",
        "sets:WrongDecisionParity",
        "Groups get each decision equally often when it is wrong",
    ),
    ("size_parity", "sets:SizeParity", "Groups get equally large sets; closeness is in labels"),
]


@hookimpl
def faircover_metrics() -> list[Plugin]:
    return [Plugin(name, f"{__name__}.{target}", text, "") for name, target, text in _METRICS]
