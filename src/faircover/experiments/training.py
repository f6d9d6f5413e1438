"""From a data set to held-out probabilities."""

import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from faircover.core.data.groups import Groups
from faircover.core.data.rows import Graph, Rows
from faircover.core.errors import InputError, PluginError, require
from faircover.core.interfaces.backend import Backend, Split, TrainingData, TrainingSettings
from faircover.core.interfaces.dataset import NodeData
from faircover.core.warnings import collecting
from faircover.inputs.arrays import as_id_keys, as_probabilities


@dataclass(frozen=True)
class Trained:
    """One training: every node's probabilities, and the pool whose labels it never saw."""

    probabilities: Tensor
    pool: Tensor
    seed: int
    seconds: float
    warnings: Sequence[str] = ()
    model: Backend | None = None


def train(
    data: NodeData, model: Backend, split: Split, settings: TrainingSettings, keep: bool = False
) -> Trained:
    """Fit a fresh copy of ``model``, which is shown no label of the pool; perhaps ``keep`` it."""
    visible = TrainingData.from_split(data, split)
    # Copies, so that a model that edits its input in place cannot spoil the next one's.
    copies: dict[str, Any] = {k: v.clone() for k, v in vars(visible).items() if torch.is_tensor(v)}
    visible = replace(visible, **copies)
    started = time.perf_counter()
    with collecting() as warnings:
        model = deepcopy(model)
        output = model.fit_predict(visible, settings)
    seconds = time.perf_counter() - started
    try:
        probabilities = as_probabilities(output, logits=False).cpu()
        expected = (len(data.labels), len(data.classes))
        require(probabilities.shape == expected, f"the shape must be {expected}")
    except InputError as error:
        raise PluginError(f"{type(model).__name__} gave bad probabilities: {error}") from error
    return Trained(
        probabilities, split.pool, settings.seed, seconds, warnings, model if keep else None
    )


def pool_ids(data: NodeData, pool: Tensor) -> list[str]:
    return [str(node) if data.ids is None else data.ids[node] for node in pool.tolist()]


def validation_rows(data: NodeData, trained: Trained, nodes: Tensor) -> Rows:
    return Rows(
        trained.probabilities[nodes],
        data.classes,
        known_labels=data.labels[nodes],
        known_groups=data.groups.take(nodes),
    )


def pool_rows(data: NodeData, trained: Trained) -> Rows:
    """The pool as rows to calibrate and test on. Groups with no node in it are left out."""
    pool = trained.pool
    groups = data.groups.take(pool)
    if not groups.sizes().all():
        groups = Groups.from_values(groups.to_columns())
    has_edges = data.edge_index.numel() > 0
    return Rows(
        trained.probabilities[pool],
        data.classes,
        trained.seed,
        known_labels=data.labels[pool],
        known_groups=groups,
        id_keys=as_id_keys(pool if data.ids is None else pool_ids(data, pool)),
        graph=Graph(trained.probabilities, data.edge_index) if has_edges else None,
        nodes=pool if has_edges else None,
    )


def accuracy(rows: Rows) -> float:
    return float(torch.mean((rows.probabilities.argmax(dim=1) == rows.labels).double()))
