"""How to make, reset and call a user's module, and how to read what it returns."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Literal, NamedTuple, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data

from faircover.plugin_api import InputError, require

Source = TypeVar("Source")
Factory = Callable[..., nn.Module]
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Inputs(NamedTuple):
    x: Tensor
    edge_index: Tensor
    edge_weight: Tensor | None

    def to(self, device: torch.device, dtype: torch.dtype) -> "Inputs":
        weights = None if self.edge_weight is None else self.edge_weight.to(device, dtype)
        return Inputs(self.x.to(device, dtype), self.edge_index.to(device), weights)


def _required(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in _VARIADIC]


def uncompiled(source: Source) -> Source:
    """The module inside ``torch.compile``'s wrapper, which hides its arguments and its class."""
    inner: Source = getattr(source, "_orig_mod", source)
    return inner


def logits_in(output: Any) -> Any:
    """What a module returned, or its ``logits`` if it has them, as a Hugging Face output does."""
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    return getattr(output, "logits", output)


def check_source(source: object) -> None:
    if not callable(source):
        raise InputError(
            f"module must be a torch.nn.Module, or a function that makes one, not {source!r}"
        )
    if not isinstance(source, nn.Module):
        required = _required(source)
        require(
            len(required) in (0, 2),
            "a function that makes the module must take no arguments, or the numbers of features "
            f"and classes. This one needs {', '.join(required)}: wrap it in a lambda",
        )


def make(source: nn.Module | Factory, features: int, classes: int, *, reset: bool) -> nn.Module:
    """A module that shares nothing with the user's own."""
    if isinstance(source, nn.Module):
        module = deepcopy(source)
        if reset:
            _reset(module)
    else:
        made = source(features, classes) if _required(source) else source()
        require(
            isinstance(made, nn.Module),
            f"the function must return a torch.nn.Module, not a {type(made).__name__}",
        )
        module = deepcopy(uncompiled(made))  # it may return the same object every time
    forget_graph(module)
    return module.to("cpu", torch.float32)


def _reset(module: nn.Module) -> None:
    frozen = {n: p.clone() for n, p in module.named_parameters() if not p.requires_grad}
    for part in reversed(list(module.modules())):  # a parent's own scheme comes last
        if callable(reset := getattr(part, "reset_parameters", None)):
            reset()
    with torch.no_grad():
        for name, value in frozen.items():
            module.get_parameter(name).copy_(value)


def forget_graph(module: nn.Module) -> None:
    """Empty the caches of PyG's layers, which with ``cached=True`` ignore any later graph."""
    for part in module.modules():
        for name in ("_cached_edge_index", "_cached_adj_t", "_cached_x", "_cached_h"):
            if getattr(part, name, None) is not None:
                setattr(part, name, None)


@dataclass(frozen=True)
class Signature:
    """What a module's ``forward`` takes. ``weights`` names its argument for the edge weights."""

    form: Literal["x", "x, edge_index", "data"]
    weights: str | None = None
    needs_weights: bool = False

    @classmethod
    def of(cls, module: nn.Module) -> Self:
        parameters = inspect.signature(module.forward).parameters
        names = [name for name, p in parameters.items() if p.kind in _POSITIONAL]
        required = _required(module.forward)
        if names[:1] in (["data"], ["batch"], ["graph"]) and len(required) <= 1:
            return cls("data")
        takes_any = any(p.kind is Parameter.VAR_POSITIONAL for p in parameters.values())
        if len(required) == 1 and "edge_index" not in names and not takes_any:
            return cls("x")
        weights = next((name for name in names[2:3] if "weight" in name), None)
        weights = "edge_weight" if "edge_weight" in parameters else weights
        unknown = [name for name in required[2:] if name != weights]
        require(
            not unknown,
            f"{type(module).__name__}.forward needs {', '.join(unknown)}, which faircover cannot "
            "give: it calls forward(x, edge_index), with edge_weight if that is an argument",
        )
        # PyG's GraphSAGE, GAT and GIN have the argument, and ignore it.
        if not getattr(module, "supports_edge_weight", True):
            weights = None
        return cls("x, edge_index", weights, weights in required)

    def call(self, module: nn.Module, inputs: Inputs) -> Any:
        x, edge_index, weights = inputs
        if self.form == "x":
            return module(x)
        if self.form == "data":
            return module(Data(x, edge_index, edge_weight=weights))
        if weights is None and self.needs_weights:
            weights = torch.ones(edge_index.shape[1], dtype=x.dtype, device=x.device)
        if weights is None or self.weights is None:
            return module(x, edge_index)
        return module(x, edge_index, **{self.weights: weights})


def as_logits(output: Any, nodes: int, classes: int, title: str) -> Tensor:
    """Log-probabilities are logits already. One number a node is the second class's logit."""
    output = logits_in(output)
    if not isinstance(output, Tensor):
        raise InputError(
            f"{title} must return one tensor of logits, not a {type(output).__name__}: wrap it "
            "in a module that picks the logits"
        )
    if classes == 2 and output.shape in ((nodes,), (nodes, 1)):
        return functional.pad(output.reshape(nodes, 1), (1, 0))
    require(
        output.shape == (nodes, classes),
        f"{title} must return a logit for each of {nodes:,} nodes and {classes} classes, not the "
        f"shape {tuple(output.shape)}",
    )
    return output
