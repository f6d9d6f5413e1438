"""The built-in backends. This module is imported on every start, so it imports no torch."""

from faircover.plugin_api import Plugin, hookimpl

_ADAM = "epochs lr weight_decay"
_PLAIN = f"hidden layers dropout {_ADAM}"
_WALKS = "width walk_length context walks epochs lr"


def _backend(name: str, target: str, summary: str, options: str) -> Plugin:
    return Plugin(name, f"{__name__}.{target}", summary, options)


@hookimpl
def faircover_backends() -> list[Plugin]:
    return [
        _backend("gcn", "plain:GCN", "Graph convolutional network", _PLAIN),
        _backend("graphsage", "plain:GraphSAGE", "GraphSAGE with mean aggregation", _PLAIN),
        _backend(
            "gat", "plain:GAT", "Graph attention network", f"hidden layers heads dropout {_ADAM}"
        ),
        _backend("mlp", "plain:MLP", "Multilayer perceptron; needs no edges", _PLAIN),
        _backend(
            "boosted_trees",
            "boosted_trees:BoostedTrees",
            "Gradient-boosted trees; needs no edges",
            "rounds lr leaves min_leaf_rows l2 max_columns",
        ),
        _backend(
            "fairwalk",
            "walks:FairWalk",
            "Walks that favour no neighbouring group",
            f"fair {_WALKS}",
        ),
        _backend(
            "crosswalk",
            "walks:CrossWalk",
            "Walks drawn across the borders between groups",
            f"crossing power proximity_steps {_WALKS}",
        ),
        _backend(
            "uge",
            "uge:UGE",
            "Link embedding as if groups played no part (variants W, R, C)",
            f"variant penalty negatives hidden width dropout {_ADAM}",
        ),
        _backend(
            "gear",
            "gear:GEAR",
            "Alignment across generated counterfactual graphs",
            f"similarity mixing edit_below generator_epochs hidden {_ADAM} layers",
        ),
        _backend(
            "nifty",
            "nifty:NIFTY",
            "Stability under noise and a change of group",
            f"similarity edge_drop feature_noise hidden {_ADAM} layers noise_scale",
        ),
        _backend(
            "fairvgnn",
            "fairvgnn:FairVGNN",
            "Adversarial masking of features that reveal the group",
            f"masks steps keeping clamp hidden {_ADAM} layers adversarial",
        ),
        _backend(
            "bemap",
            "bemap:BeMap",
            "Message passing balanced between the groups",
            f"keep aggregation {_PLAIN}",
        ),
        _backend(
            "fairgnn",
            "fairgnn:FairGNN",
            "An adversary and a covariance penalty; groups may be partly unknown",
            f"covariance adversarial estimator_epochs {_PLAIN}",
        ),
    ]
