"""Cache keys. Each covers everything that its result depends on, the plugins' code included.

What depends on an unregistered object has no key: nothing tells whether that object has changed.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, fields
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch
from torch import Tensor

from faircover.core.interfaces.backend import Split, TrainingSettings
from faircover.core.interfaces.dataset import NodeData
from faircover.core.registry import registry
from faircover.core.registry.options import options_of
from faircover.experiments.studies.grid import Trial
from faircover.experiments.studies.source_code import code_digest


def data_key(data: NodeData, split: Split) -> str:
    """Covers the data's content, and not its name: an edited file is new data."""
    x = data.x
    sparse = x.layout == torch.sparse_csr
    features = [x.crow_indices(), x.col_indices(), x.values()] if sparse else [x.to_dense()]
    tensors = [*features, data.edge_index, data.labels, data.groups.memberships]
    tensors += [split.train, split.validation, split.pool]
    tensors += [] if data.edge_weight is None else [data.edge_weight]
    ids = None if data.ids is None else list(data.ids)
    return _digest(x.shape, data.classes, asdict(data.groups.grouping), ids, *map(_hash, tensors))


def training_key(data: str, model: object, settings: TrainingSettings) -> str | None:
    how = {field.name: getattr(settings, field.name) for field in fields(settings) if field.compare}
    backend = _plugin("backend", model)
    return _digest(data, backend, how) if backend else None


def evaluation_key(trainings: list[str | None], trial: Trial) -> str | None:
    method = trial.method
    plugins = [_plugin("score", method.score), _plugin("strategy", method.strategy)]
    plugins += [_plugin("metric", metric) for metric in method.metric]
    if None in trainings or None in plugins:
        return None
    terms = (method.alpha, method.closeness, method.positive_labels)
    return _digest(trainings, plugins, terms, asdict(trial.resampling))


def scoring_key(training: str | None, score: object, alpha: float) -> str | None:
    plugin = _plugin("score", score)
    return _digest(training, plugin, alpha) if training and plugin else None


def _plugin(kind: str, spec: object) -> list[Any] | None:
    """Defaults are included, since a release may change them."""
    plugin = registry.resolve(kind, spec)
    offer, release = registry.offer_of(kind, plugin), None
    if offer is None or (code := code_digest(plugin, options_of(plugin))) is None:
        return None
    with suppress(PackageNotFoundError):  # a script's own plugin has no release
        release = version(offer.package)
    return [offer.plugin.name, offer.package, release, code, options_of(plugin)]


def _hash(tensor: Tensor) -> list[Any]:
    values = tensor.detach().cpu().contiguous().numpy()
    return [values.shape, str(values.dtype), hashlib.sha256(values.ravel().data).hexdigest()]


def _digest(*parts: Any) -> str:
    text = json.dumps([version("faircover"), *parts], sort_keys=True, default=_in_full)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _in_full(value: Any) -> Any:
    """The ``repr`` of a long array leaves out its middle."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)
