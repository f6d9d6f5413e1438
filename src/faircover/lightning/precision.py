"""Under ``bf16-true`` and ``16-true`` Lightning rounds every float in a batch, even an id."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from faircover.core.errors import require

_HALF = (torch.bfloat16, torch.float16)


class _Converter:
    """Stands in for the precision plugin's ``convert_input``: no hook sees a batch before it."""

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
