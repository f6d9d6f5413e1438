"""From a finished training to a folder, and from the folder to a ``SavedModel``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from faircover.core.data.rows import Rows
from faircover.core.errors import InputError
from faircover.core.interfaces.backend import Backend, Split, TrainingData
from faircover.core.interfaces.dataset import NodeData
from faircover.files.columns.edges import Edges
from faircover.files.options import FilePath
from faircover.predictor.conformal import ConformalPredictor
from faircover.serving.backends import backend_entry, backend_from_entry, check_savable
from faircover.serving.folder import model_folder, read_model
from faircover.serving.graphs import Layout, NewGraph
from faircover.serving.model import SavedModel
from faircover.serving.seen_nodes import SeenNodes, skill_of
from faircover.storage.state import plugin_entry


def check_before_saving(
    path: FilePath, backend: Backend, predictor: ConformalPredictor, data: NodeData
) -> None:
    """Refuse now what could not be saved after the training."""
    check_savable(backend, data)
    for kind, plugin in [("score", predictor.score), ("strategy", predictor.strategy)]:
        plugin_entry(kind, plugin)
    for metric in predictor.metrics.values():
        plugin_entry("metric", metric)
    model_folder(path)


def save_model(
    path: FilePath,
    name: str,
    trained: Backend,
    predictor: ConformalPredictor,
    data: NodeData,
    split: Split,
    pool: Rows,
    group_attribute: str | None,
) -> Path | None:
    """``predictor`` is calibrated on ``pool``, which holds the nodes ``split.pool`` of ``data``."""
    weights, graph = trained.weights(), TrainingData.from_split(data, split)

    def predicted(backend: Backend, on: TrainingData = graph) -> Tensor:
        return backend.predict(weights, replace(on, x=on.x.clone()))

    has_edges = bool(data.edge_index.numel())
    expected = predicted(trained)
    bare = replace(graph, edge_index=data.edge_index[:, :0], edge_weight=None)
    try:
        reads_edges = has_edges and not torch.allclose(predicted(trained, bare), expected)
    except (IndexError, InputError, RuntimeError):
        reads_edges = True
    layout = Layout(
        data.classes,
        data.x.shape[1],
        data.groups.grouping,
        group_attribute,
        data.encoding,
        weighted=data.edge_weight is not None and trained.uses_edge_weight,
        reads_edges=reads_edges or predictor.needs_graph,
    )
    seen = skill = None
    if layout.reads_edges:
        parts = (split.train, split.validation, split.pool)
        uses = torch.cat([torch.full_like(part, use) for use, part in enumerate(parts)])
        keys = NewGraph(data.x, Edges(), data.ids).keys()[torch.cat(parts)]
        seen = SeenNodes(keys, uses.to(torch.int8), pool.labels, pool.groups.memberships)
        skill = skill_of(pool.probabilities, pool.labels)
    entry = backend_entry(trained, lambda other: torch.allclose(predicted(other), expected))
    return SavedModel(name, trained, entry, weights, layout, predictor, seen, skill).save(path)


def load_model(folder: FilePath, module: Any = None) -> SavedModel:
    """Read the model that ``run(..., save=folder)`` wrote. Loading runs no code from the folder.

    The folder has the weights of your own module, but not its class: pass as ``module`` what
    ``run`` was given. PyG's own ``GCN``, ``GraphSAGE``, ``GAT`` and ``GIN`` mostly need none.
    """
    try:
        content, weights, seen = read_model(folder)
        return SavedModel(
            content["name"],
            backend_from_entry(content["backend"], module),
            content["backend"],
            weights,
            TypeAdapter(Layout).validate_python(content["layout"]),
            ConformalPredictor.from_dict(content["predictor"], "its predictor"),
            SeenNodes(**seen) if seen else None,
            content["skill"],
        )
    except InputError as error:
        raise type(error)(f"cannot load {folder}: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot load {folder}: it is damaged or incomplete ({error!r})"
        ) from error
