"""The built-in backends. This module is imported on every start, so it imports no torch."""

from faircover.core.hooks import Plugin, hookimpl

_ADAM = "epochs lr weight_decay"


def _backend(name: str, cls: str, summary: str, options: str) -> Plugin:
    return Plugin(name, f"{__name__}.{name}:{cls}", summary, options)


@hookimpl
def faircover_backends() -> list[Plugin]:
    return [
        _backend("gcn", "GCN", "Graph convolutional network", f"hidden layers dropout {_ADAM}"),
        _backend(
            "graphsage",
            "GraphSAGE",
            "GraphSAGE with mean aggregation",
            f"hidden layers dropout {_ADAM}",
        ),
        _backend("gat", "GAT", "Graph attention network", f"hidden layers heads dropout {_ADAM}"),
        _backend(
            "mlp", "MLP", "Multilayer perceptron; needs no edges", f"hidden layers dropout {_ADAM}"
        ),
        _backend(
            "boosted_trees",
            "BoostedTrees",
            "Gradient-boosted trees; needs no edges",
            "rounds lr leaves min_leaf_rows l2 max_columns",
        ),
    ]
