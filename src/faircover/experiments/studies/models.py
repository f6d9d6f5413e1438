"""A data set's models: each under its title, and once for each value of a swept option."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

from torch import nn

from faircover.core.errors import require
from faircover.core.interfaces.backend import Backend
from faircover.core.registry.options import construct, normalize, option_text, options_of
from faircover.experiments.inputs import as_backend, model_name
from faircover.experiments.studies.objects import Objects
from faircover.experiments.studies.plan import DataEntry, ModelEntry
from faircover.experiments.top_label import FIGURES
from faircover.serving.backends import own_module

_TARGETS = [figure for figure in FIGURES if figure.endswith("_gap")]


@dataclass(frozen=True)
class StudyModel:
    """``family`` is the title without the swept ``options``."""

    title: str
    family: str
    backend: Backend
    options: Mapping[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return {
            "backend": model_name(self.backend),
            "model_family": self.family,
            "model_options": dict(self.options),
        }


def list_models(entry: DataEntry, objects: Objects) -> list[StudyModel]:
    """The data set's ``sweep`` applies to each model that has the option."""
    distinct: list[ModelEntry] = []
    for model in entry.models:
        spelled = model.model_copy(update={"name": objects.spelling("backend", model.name)})
        distinct += [] if dict(spelled) in map(dict, distinct) else [spelled]
    shared = {normalize(option): values for option, values in entry.sweep.items()}
    models: list[StudyModel] = []
    for model in distinct:
        backend = as_backend(objects.get("backend", model.name))
        sweep = {option: shared[option] for option in shared if option in _options(backend)}
        sweep |= {normalize(option): values for option, values in model.sweep.items()}
        models += _swept(model, backend, sweep)
    for own in models:
        require(
            own.backend.target_gap in (None, *_TARGETS),
            f"{own.title} has the target_gap {own.backend.target_gap!r}, which must be a gap of "
            f"the top label, {' or '.join(_TARGETS)}, or None",
        )
    for option in shared:
        require(
            any(option in model.options for model in models),
            f"{entry.title}: no model has the option {option!r} to sweep",
        )
    return models


def _swept(
    model: ModelEntry, backend: Backend, sweep: Mapping[str, Sequence[Any]]
) -> Iterator[StudyModel]:
    family = model.title or model.name
    if not sweep:
        yield StudyModel(family, family, backend)
        return
    for values in product(*map(dict.fromkeys, sweep.values())):
        options = dict(zip(sweep, values, strict=True))
        text = ",".join(f"{option}={option_text(value)}" for option, value in options.items())
        title = f"{family} ({text})" if model.title else f"{family}{':,'[':' in family]}{text}"
        yield StudyModel(title, family, _with_options(backend, family, options), options)


def _options(backend: Backend) -> set[str]:
    """What can be swept: the backend's options, and those of a function that makes its module."""
    return {*options_of(backend), *_function_arguments(backend)}


def _function_arguments(backend: Backend) -> list[str]:
    source = own_module(backend)
    is_function = source is not None and not isinstance(source, nn.Module)
    return list(inspect.signature(source).parameters) if is_function else []


def _with_options(backend: Backend, name: str, options: Mapping[str, Any]) -> Backend:
    arguments = {key: options[key] for key in _function_arguments(backend) if key in options}
    changed = options_of(backend) | {k: v for k, v in options.items() if k not in arguments}
    if arguments:
        changed["module"] = partial(own_module(backend), **arguments)
    rebuilt: Backend = construct(type(backend), name, changed, from_text=False)
    return rebuilt
