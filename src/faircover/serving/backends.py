"""A backend as JSON values, and back. A user's own class is named, and never imported."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from faircover import plugin_api
from faircover.core.errors import InputError, PluginError, require
from faircover.core.interfaces.backend import Backend
from faircover.core.interfaces.dataset import NodeData
from faircover.core.registry import registry
from faircover.core.registry.options import options_of
from faircover.core.wording import listed
from faircover.storage.state import decode, encode

# PyG's ready-made networks, which keep enough of their arguments to be built again.
_PYG_NETWORKS = ("GCN", "GraphSAGE", "GAT", "GIN", "EdgeCNN")


def own_module(backend: Backend) -> Any:
    """The user's module, or the function that makes it; None for any other backend."""
    # Only a module can be one, so other backends need not import Lightning to tell.
    if isinstance(backend, nn.Module) and isinstance(backend, plugin_api.ModuleBackend):
        return backend.module
    return None


def check_savable(backend: Backend, data: NodeData) -> None:
    name = registry.name_of("backend", backend)
    require(
        backend.places_new_nodes,
        f"{name} cannot place new nodes: it predicts only the graph that it was trained on, so it "
        "cannot be saved. Use a model such as gcn, or keep this graph's probabilities",
    )
    if own_module(backend) is None:
        _plugin_entry(backend)
    else:
        _check_module(backend, data)


def _check_module(backend: Any, data: NodeData) -> None:
    """Its state must be plain arrays, and none of them a record of each node."""
    from faircover.plugins.backends.own_module import Inputs, as_logits, make
    from faircover.plugins.backends.shared.training import seeded

    (nodes, features), classes = data.x.shape, len(data.classes)
    with seeded(0):
        network = make(backend.module, features, classes, reset=False).eval()
    state = {k: v for k, v in network.state_dict(keep_vars=True).items() if not is_lazy(v)}
    for name, value in state.items():
        require(
            isinstance(value, Tensor) and value.layout == torch.strided,
            f"{backend.title} cannot be saved, since its {name} is no dense tensor. Keep it out of "
            "the state_dict, as with register_buffer(..., persistent=False)",
        )
    if not (by_node := [name for name, value in state.items() if nodes in value.shape]):
        return
    x = data.x.to_dense()
    # A layer may be that wide by chance, and then takes one more node.
    grown = Inputs(torch.cat([x, x[:1]]), data.edge_index, data.edge_weight)
    places = False
    with seeded(0), torch.no_grad(), suppress(IndexError, InputError, RuntimeError):
        as_logits(backend.signature.call(network, grown), nodes + 1, classes, backend.title)
        places = not any(state[name].equal(x) for name in by_node if state[name].dtype == x.dtype)
    require(
        places,
        f"{backend.title} cannot be saved: its {listed(by_node)} has an entry for each node, which "
        "would give away their features or labels, and cannot place new nodes. Leave that out of "
        "the module, or keep this graph's probabilities",
    )


def backend_entry(trained: Backend, predicts_alike: Callable[[Backend], bool]) -> dict[str, Any]:
    """``predicts_alike`` says whether a rebuilt backend makes the same use of the weights."""
    if own_module(trained) is None:
        return _plugin_entry(trained)
    network = trained.network  # type: ignore[attr-defined]
    options = {key: value for key, value in options_of(trained).items() if key != "module"}
    entry = {"module": type(network).__name__, "options": options, "pyg_arguments": None}
    # An argument that the network does not keep shows as other weights, or other predictions.
    with suppress(Exception):
        built_again = entry | {"pyg_arguments": _pyg_arguments(network)}
        entry = built_again if predicts_alike(backend_from_entry(built_again, None)) else entry
    return entry


def backend_from_entry(entry: dict[str, Any], module: Any) -> Backend:
    if "module" not in entry:
        require(module is None, f"module= is for your own module, and this is {entry['name']}")
        try:
            backend: Backend = registry.rebuild("backend", entry["name"], decode(entry["options"]))
        except PluginError as error:
            raise PluginError(
                f"it needs the backend {entry['name']!r} from {entry['package']}: install or "
                f"register it first ({error})"
            ) from error
        return backend
    name = entry["module"]
    if module is None and entry["pyg_arguments"] and name in _PYG_NETWORKS:
        import torch_geometric.nn

        module = getattr(torch_geometric.nn, name)(**entry["pyg_arguments"])
    require(
        module is not None,
        f"it holds the weights of your own {name}, but not its code. In Python, pass a {name} "
        "made with the same arguments, or the function that makes it: "
        f"faircover.load_model(folder, module={name}(...))",
    )
    if isinstance(module, Backend):
        module = own_module(module)
    own = plugin_api.ModuleBackend(module, **entry["options"])
    require(
        not isinstance(module, nn.Module) or own.title == name,
        f"it holds the weights of a {name}, not of a {own.title}",
    )
    return own


def _plugin_entry(backend: Backend) -> dict[str, Any]:
    """Unlike a score's entry it has no state, which is in the backend's ``weights``."""
    offer = registry.offer_of("backend", backend)
    if offer is None:
        raise PluginError(
            f"cannot save the backend {type(backend).__name__}, since loading could not find it: "
            'put @faircover.register("backend", "a_name") above the class'
        )
    try:
        options = encode(options_of(backend))
    except TypeError as error:
        raise PluginError(f"cannot save the options of {offer.plugin.name}: {error}") from error
    return {"name": offer.plugin.name, "package": offer.package, "options": options}


def _pyg_arguments(network: Any) -> dict[str, Any] | None:
    if not type(network).__module__.startswith("torch_geometric."):
        return None
    kept = ("in_channels", "hidden_channels", "num_layers", "out_channels", "act_first", "norm")
    arguments = {name: getattr(network, name) for name in kept}
    arguments |= {"act": type(network.act).__name__, "jk": network.jk_mode}
    first = network.convs[0]
    return arguments | {
        name: getattr(first, name) for name in ("heads", "aggr") if hasattr(first, name)
    }
