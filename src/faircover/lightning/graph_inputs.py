"""Which attributes of a PyG batch a module's ``forward`` takes besides ``x`` and ``edge_index``."""

import inspect
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from faircover.core.errors import InputError

_UNKNOWN = ""  # in place of an attribute's name: the argument was a tensor from somewhere else


class UnknownInputError(InputError):
    """``forward`` needs an argument that no attribute is known to give."""


def _further_parameters(module: nn.Module) -> list[Parameter]:
    parameters = list(inspect.signature(module.forward).parameters.values())
    is_variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return [p for index, p in enumerate(parameters) if index >= 2 or p.kind in is_variadic]


class CallWatcher:
    """Sees what one training step hands to the module."""

    def __init__(self, module: nn.Module, batch: Any) -> None:
        self.module, self.batch = module, batch
        self.names = {id(value): name for name, value in batch if isinstance(value, Tensor)}
        self.given: dict[str, str] | None = None
        self.reached: set[str] = set()
        self.is_needed, self._undo = bool(_further_parameters(module)), ExitStack()
        if self.is_needed:
            # Compiled code would skip the hooks, or keep them for good.
            self._undo.enter_context(torch.compiler.set_stance("force_eager"))
            for part in module.modules():
                if not isinstance(part, ScriptModule):
                    hook = part.register_forward_pre_hook(self._see, with_kwargs=True)
                    self._undo.callback(hook.remove)

    def close(self) -> dict[str, str] | None:
        """The attribute for each further argument that was given; None if that is not known."""
        self._undo.close()
        if self.given is not None:
            return self.given
        # The step went round forward, so only what reached the layers tells.
        names = [p.name for p in _further_parameters(self.module)]
        return {name: name for name in names if name in self.reached} or None

    def _see(self, part: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.reached |= {self.names.get(id(value), _UNKNOWN) for value in (*args, *kwargs.values())}
        if part is not self.module or self.given is not None:
            return
        with suppress(TypeError):  # the call itself will say what is wrong with it
            bound = inspect.signature(part.forward).bind(*args, **kwargs).arguments
            further: dict[str, Any] = {}
            for parameter in _further_parameters(part):
                value = bound.get(parameter.name)
                if parameter.kind is Parameter.VAR_POSITIONAL and len(args) > 2:
                    return
                is_keywords = parameter.kind is Parameter.VAR_KEYWORD
                further |= (value or {}) if is_keywords else {parameter.name: value}
            self.given = {
                name: self.names.get(id(value)) or self._equal_attribute(name, value)
                for name, value in further.items()
                if isinstance(value, Tensor) and name not in ("x", "edge_index")
            }

    def _equal_attribute(self, name: str, value: Tensor) -> str:
        own = getattr(self.batch, name, None)
        is_dense = isinstance(own, Tensor) and own.layout == value.layout == torch.strided
        return name if is_dense and value.equal(torch.as_tensor(own).to(value)) else _UNKNOWN


def further_arguments(
    module: nn.Module, batch: Any, trained: Mapping[str, str] | None
) -> dict[str, Any]:
    """The keyword arguments that ``forward`` needs, and those that it was ``trained`` with."""
    parameters = _further_parameters(module)
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    sources = {name: name for name in required} | dict(trained or {})
    title = f"{type(module).__name__}.forward"
    remedy = (
        'Name all its inputs in order, as in Nodes(inputs=("x", "edge_index", "edge_weight")), or '
        "pass read= a function that calls it"
    )
    for name, source in sources.items():
        # A graph that comes alone has no use for the vector that says which graph a node is in.
        is_alone = name == "batch" and getattr(batch, "num_graphs", 1) == 1
        if source not in batch and (name in required or not is_alone):
            problem = f"needs {name}, which the graph lacks"
            if source == _UNKNOWN:
                problem = f"was trained with a {name} that is no attribute of the graph"
            raise UnknownInputError(f"{title} {problem}. {remedy}")
    if trained is None and (unused := _unused(parameters, sources, batch)):
        raise UnknownInputError(
            f"{title} takes further arguments, and the graph has {', '.join(unused)}: cannot tell "
            f"whether the model was trained with that. {remedy}"
        )
    return {name: batch[source] for name, source in sources.items() if source in batch}


def _unused(parameters: list[Parameter], given: Mapping[str, str], batch: Any) -> list[str]:
    """The attributes that an optional argument could take: one of its name, or any of the edges."""
    optional = [
        p.name
        for p in parameters
        if p.name not in given and (p.default is None or p.default is p.empty)
    ]
    unused = [name for name in optional if name in batch]
    unused += batch.edge_attrs() if optional and hasattr(batch, "edge_attrs") else []
    needless = {"edge_index", "e_id", *given.values()}
    needless |= {"batch", "ptr"} if getattr(batch, "num_graphs", 1) == 1 else set()
    return sorted(set(unused) - needless)
