"""Fair conformal prediction: sets that cover the truth and treat sensitive groups alike."""

from importlib import import_module
from typing import Any

import lazy_loader

# Each name of __init__.pyi is imported when first used, so that `faircover --help` loads no torch.
_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    return import_module(f"{__name__}.plots") if name == "plots" else _find(name)
