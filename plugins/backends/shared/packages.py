"""Base classes that a ``Trainer`` takes, whether of ``pytorch_lightning`` or of ``lightning``.

The two packages are separate copies of one library, and each tests for its own classes. Where
both are installed, these classes inherit from both.
"""

import inspect
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytorch_lightning

try:
    unified: ModuleType | None = import_module("lightning.pytorch")
except ImportError:
    unified = None


def package_of(item: object) -> Any:
    """The package of a trainer or a module. One of both packages follows its trainer."""
    if unified is None:
        return pytorch_lightning
    state = vars(item)
    owner = state.get("_trainer") or state.get("trainer") or item
    if isinstance(owner, pytorch_lightning.LightningModule | pytorch_lightning.LightningDataModule):
        return pytorch_lightning
    kinds = unified.Trainer, unified.LightningModule, unified.LightningDataModule
    return unified if isinstance(owner, kinds) else pytorch_lightning


class _Inherited:
    """A method as the trainer's own package defines it.

    A trainer finds out which hooks are overridden by comparing them with its package's code.
    """

    def __init__(self, base: str, name: str) -> None:
        self.base, self.name = base, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        package = pytorch_lightning if instance is None else package_of(instance)
        return getattr(getattr(package, self.base), self.name).__get__(instance, owner)


def of_both_packages(name: str) -> type:
    """Lightning's base class of this name."""
    standalone: type = getattr(pytorch_lightning, name)
    if unified is None:
        return standalone
    other = getattr(unified, name)

    def differs(method: str) -> bool:
        first, second = (inspect.getattr_static(base, method, None) for base in (standalone, other))
        return inspect.isfunction(first) and inspect.isfunction(second) and first is not second

    methods = {
        m: _Inherited(name, m) for m in dir(standalone) if differs(m) and not m.startswith("__")
    }
    return type(name, (standalone, other), {**methods, "__module__": __name__})


def share_pyg_data_modules() -> None:
    """PyG builds them on ``lightning`` if it is installed, which the other trainer refuses."""
    if unified is None:
        return
    from torch_geometric.data.lightning.datamodule import LightningDataModule

    if LightningDataModule.__bases__ == (unified.LightningDataModule,):
        LightningDataModule.__bases__ = (of_both_packages("LightningDataModule"),)


if TYPE_CHECKING:
    from pytorch_lightning import Callback, LightningModule
else:
    Callback, LightningModule = map(of_both_packages, ("Callback", "LightningModule"))

__all__ = ["Callback", "LightningModule", "package_of", "share_pyg_data_modules"]
