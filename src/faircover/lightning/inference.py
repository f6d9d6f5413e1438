"""Runs a module over a loader as Lightning's test loop would, and leaves no trace in training."""

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.utilities.seed import isolate_rng

from faircover.plugins.backends.shared.packages import package_of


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

    for batch in map(_own_copy, loader):
        if trainer is not None:
            batch = trainer.precision_plugin.convert_input(batch)
        batch = hook("on_before_batch_transfer")(batch, 0)
        batch = hook("transfer_batch_to_device")(batch, module.device, 0)
        yield hook("on_after_batch_transfer")(batch, 0)


def _own_copy(batch: Any) -> Any:
    """New containers around the same tensors: PyG's ``to``, and many hooks, work in place."""
    if type(batch) in (list, tuple):
        return type(batch)(map(_own_copy, batch))
    if type(batch) is dict:
        return {key: _own_copy(value) for key, value in batch.items()}
    return copy(batch) if hasattr(batch, "to") and not torch.is_tensor(batch) else batch
