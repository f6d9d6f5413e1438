"""Runs a module over a loader as Lightning's test loop would, and leaves no trace in training."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor

from faircover.core.errors import require
from faircover.plugins.backends.shared.packages import package_of

_HALF = (torch.bfloat16, torch.float16)


def is_overridden(name: str, owner: object) -> bool:
    """Whether a module or a data module, of either package, has a hook of its own."""
    if owner is None:
        return False
    return bool(package_of(owner).utilities.model_helpers.is_overridden(name, owner))


def attached_trainer(module: LightningModule) -> Trainer | None:
    try:
        return module.trainer
    except RuntimeError:
        return None


@contextmanager
def as_in_testing(module: LightningModule, trainer: Trainer | None, seed: int) -> Iterator[None]:
    """Evaluation mode and the trainer's device, with random streams of their own."""
    with ExitStack() as undo:
        isolation = isolate_rng(include_cuda=torch.cuda.is_initialized())
        isolation.__enter__()
        undo.callback(isolation.__exit__, None, None, None)  # after an error it would not restore
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        undo.enter_context(torch.no_grad())
        wrapper = [] if trainer is None or trainer.model is None else [trainer.model]
        for part in (*wrapper, *module.modules()):
            undo.callback(setattr, part, "training", part.training)
        module.eval()
        if is_overridden("on_test_model_eval", module):  # as to keep dropout on
            module.on_test_model_eval()
        if trainer is not None:
            # Data hooks often augment a batch if trainer.training is set.
            undo.callback(setattr, trainer.state, "stage", trainer.state.stage)
            trainer.state.stage = package_of(trainer).trainer.states.RunningStage.TESTING
            if module.device != trainer.strategy.root_device:  # fit ends on the CPU
                undo.callback(module.to, module.device)
                module.to(trainer.strategy.root_device)
        yield


def on_device(
    loader: Iterable[Any], module: LightningModule, trainer: Trainer | None
) -> Iterator[Any]:
    """The batches, through the transfer hooks of the data module or else of the module."""
    datamodule = getattr(trainer, "datamodule", None)

    def hook(name: str) -> Any:
        return getattr(datamodule if is_overridden(name, datamodule) else module, name)

    for batch in map(_shallow_copy, loader):
        if trainer is not None:
            batch = trainer.precision_plugin.convert_input(batch)
        batch = hook("on_before_batch_transfer")(batch, 0)
        batch = hook("transfer_batch_to_device")(batch, module.device, 0)
        yield hook("on_after_batch_transfer")(batch, 0)


def _shallow_copy(batch: Any) -> Any:
    """New containers around the same tensors: PyG's ``to``, and many hooks, work in place."""
    if type(batch) in (list, tuple):
        return type(batch)(map(_shallow_copy, batch))
    if type(batch) is dict:
        return {key: _shallow_copy(value) for key, value in batch.items()}
    return copy(batch) if hasattr(batch, "to") and not torch.is_tensor(batch) else batch


class _Converter:
    """Keeps each batch as it was before ``bf16-true`` or ``16-true`` rounds every float, even ids.

    It stands in for the precision plugin's ``convert_input``, before which no hook sees a batch.
    """

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.convert = convert
        self.latest: Any = None

    def __call__(self, batch: Any) -> Any:
        self.latest = batch
        return self.convert(batch)


def keep_originals(trainer: Trainer) -> None:
    plugin = trainer.precision_plugin
    if trainer.precision in ("bf16-true", "16-true") and _converter(trainer) is None:
        vars(plugin)["convert_input"] = _Converter(plugin.convert_input)


def drop_originals(trainer: Trainer) -> None:
    if _converter(trainer):
        del vars(trainer.precision_plugin)["convert_input"]


@contextmanager
def with_originals(trainer: Trainer | None) -> Iterator[None]:
    """For batches that are read outside Lightning's loops, or between two of their hooks."""
    if trainer is None:
        yield
        return
    converter = _converter(trainer)
    latest = converter and converter.latest
    keep_originals(trainer)
    try:
        yield
    finally:
        if converter is None:
            drop_originals(trainer)
        else:
            converter.latest = latest


def _converter(trainer: Trainer | None) -> _Converter | None:
    found = trainer and vars(trainer.precision_plugin).get("convert_input")
    return found if isinstance(found, _Converter) else None


def unrounded(column: Any, name: str, trainer: Trainer | None) -> Any:
    """A column of the latest batch, or a dictionary of them, as the loader gave it."""
    if isinstance(column, Mapping):
        return {key: unrounded(value, name, trainer) for key, value in column.items()}
    converter = _converter(trainer)
    if converter is None or not isinstance(column, Tensor) or column.dtype not in _HALF:
        return column
    column = column.cpu()
    fitting = [
        original.cpu().reshape(column.shape)
        for original in tensors_in(converter.latest)
        if original.is_floating_point() and original.numel() == column.numel()
    ]
    fitting = [original for original in fitting if original.to(column.dtype).equal(column)]
    if fitting and all(original.double().equal(fitting[0].double()) for original in fitting):
        return fitting[0]
    exact = (column.abs() < 2 / torch.finfo(column.dtype).eps) & (column.frac() == 0)
    require(
        name == "features" or (exact | column.isnan()).all(),
        f"16-bit precision has rounded the {name}, which are floats: make them integers, or give "
        "them a tensor of their own in the batch",
    )
    return column


def tensors_in(batch: Any) -> Iterator[Tensor]:
    if isinstance(batch, Tensor) and batch.layout == torch.strided:
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for value in batch.values() if isinstance(batch, Mapping) else batch:
            yield from tensors_in(value)
