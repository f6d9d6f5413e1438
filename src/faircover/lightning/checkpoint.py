"""The predictor's place in a checkpoint, and the fingerprint that ties it to the weights."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pickle import UnpicklingError
from typing import Any

import torch
from pytorch_lightning import LightningModule

from faircover.core.errors import InputError, require
from faircover.core.warnings import issue, warnings_in
from faircover.lightning.history import History, recall, remember
from faircover.plugins.backends.shared.neural import CHECKPOINT_KEY as BACKEND_KEY
from faircover.plugins.backends.shared.weights import fingerprint
from faircover.predictor.calibration import warn_if_void
from faircover.predictor.conformal import ConformalPredictor

DEFAULT_NAME = "conformal"
_KEY = "faircover"  # the first callback's entry; a later one adds "/" and its name
_HISTORY_KEY = "faircover_history"
_REMEDY = "Load the weights into the module, and call callback.predictor_for(module)"


Checkpoint = str | os.PathLike[str] | Mapping[str, Any]


def write_entry(
    checkpoint: dict[str, Any],
    name: str,
    weights: str,
    document: dict[str, Any] | None,
    history: History,
) -> None:
    entry: dict[str, Any] = {"name": name, "weights": weights}
    if document is not None:
        entry["predictor"] = document
    checkpoint[f"{_KEY}/{name}" if _KEY in checkpoint else _KEY] = entry
    checkpoint[_HISTORY_KEY] = history.aggregates(checkpoint.get(_HISTORY_KEY, {}))


def history_in(checkpoint: Checkpoint) -> History | None:
    """How the weights in a checkpoint were trained, if a callback saw it."""
    content = checkpoint if isinstance(checkpoint, Mapping) else _read(checkpoint)
    if _KEY not in content:
        return None
    weights, stored = content[_KEY]["weights"], content.get(_HISTORY_KEY, {})
    # This process knows more than the file if it trained them.
    history = recall(weights) or (History(**stored) if "digests" in stored else _migrated(content))
    remember(history, weights)
    return history


def _migrated(content: Mapping[str, Any]) -> History:
    """Earlier releases stored a key for each id, and the warnings about rows that served twice."""
    stored, entry = content.get(_HISTORY_KEY, {}), content[_KEY]
    overlaps = dict(stored.get("overlaps", {}))
    # The first release did not say which rows it meant, so their number must do.
    if doubts := overlaps.pop("", None) or entry.get("doubts"):
        overlaps[str(entry.get("predictor", {}).get("summary", {}).get("rows"))] = doubts
    choosers = {
        key.partition("{")[0]
        for key, state in content.get("callbacks", {}).items()
        if state.get("monitor") or "wait_count" in state
    }
    choosers |= {"the backend"} if BACKEND_KEY in content else set()
    return History(
        choosers=sorted(choosers),
        inputs=stored.get("inputs"),
        id_keys={part: keys.cpu() for part, keys in stored.get("keys", {}).items()},
        void={
            mark: "train" if "train" in parts else "validation"
            for mark, parts in overlaps.items()
            if "train" in parts or choosers
        },
    )


@contextmanager
def holding(module: LightningModule, weights: Mapping[str, Any]) -> Iterator[None]:
    """Lend the module other weights, such as the average that a callback chose to save."""
    original = deepcopy(module.state_dict())
    module.load_state_dict(weights, strict=False)
    try:
        yield
    finally:
        module.load_state_dict(original)


def load_predictor(checkpoint: Checkpoint, name: str | None = None) -> ConformalPredictor:
    """The predictor for the weights in a checkpoint: a path, or its loaded content.

    A path is read with ``weights_only=True``. The calibration's warnings are issued again.
    ``name`` picks one of several callbacks.
    """
    source = "the checkpoint"
    if not isinstance(checkpoint, Mapping):
        source, checkpoint = str(checkpoint), _read(checkpoint)
    entries = {
        entry.get("name", DEFAULT_NAME): entry
        for key, entry in checkpoint.items()
        if str(key).partition("/")[0] == _KEY
    }
    require(
        len(entries) <= 1 if name is None else name in entries or not entries,
        f"{source} was saved with the callbacks {', '.join(map(repr, entries))}: pick one with "
        "load_predictor(checkpoint, name=...)",
    )
    entry: Mapping[str, Any] = entries.get(name) or next(iter(entries.values()), {})
    require(
        "predictor" in entry,
        f"{source} holds no predictor: it was saved without ConformalCallback, with "
        f"save_weights_only or every_checkpoint=False, or when calibration failed. {_REMEDY}",
    )
    require(
        entry["weights"] == fingerprint(checkpoint["state_dict"]),
        f"the weights in {source} changed after its predictor was calibrated, so the promise "
        f"does not hold for them. {_REMEDY}; and list ConformalCallback after any callback that "
        "replaces the saved weights",
    )
    predictor = ConformalPredictor.from_dict(entry["predictor"], source)
    history_in(checkpoint)  # for a callback that meets these weights later
    warn_if_void(predictor.calibration_)
    issue(warnings_in(predictor.summary().to_dict()))
    return predictor


def _read(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, UnpicklingError) as error:
        raise InputError(
            f"cannot read the checkpoint {path} ({type(error).__name__}). If it exists, holds "
            "objects other than tensors and is one that you trust, pass "
            "torch.load(path, weights_only=False) instead"
        ) from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path} is not a Lightning checkpoint")
    return content
