"""What the checks of all five kinds share: named rules, comparisons, options and saved state."""

import json
import random
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from faircover.core.errors import FaircoverWarning
from faircover.core.registry import registry
from faircover.core.registry.options import construct, options_of
from faircover.storage.state import decode, encode, learned_state, restore_state

FALSE_ALARM = 1e-4
"""About the chance that one simulated comparison rejects a sound plugin."""


class ConformanceError(AssertionError):
    """A plugin breaks the rule named in ``rule``."""

    def __init__(self, message: str, rule: str = "") -> None:
        super().__init__(message)
        self.rule = rule


class _BrokenError(Exception):
    """Raised by ``expect``, and given its rule by ``Subject.rule``."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise _BrokenError(problem)


class Subject:
    """The plugin under check. The author's own instance is never fitted or changed."""

    def __init__(self, kind: str, spec: object) -> None:
        self.kind, self._plugin = kind, registry.resolve(kind, spec)
        self.name = registry.name_of(kind, self._plugin)

    def fresh(self) -> Any:
        return deepcopy(self._plugin)

    @contextmanager
    def rule(self, name: str) -> Iterator[None]:
        """Report whatever goes wrong in the block as a breach of the rule ``name``."""
        heading = f'the {self.kind} {self.name!r} breaks the rule "{name}"'
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FaircoverWarning)  # the samples are small on purpose
            try:
                yield
            except _BrokenError as error:
                raise ConformanceError(f"{heading}: {error}", name) from None
            except ConformanceError:
                raise
            except Exception as error:
                raised = f"{type(error).__name__}: {error}"
                raise ConformanceError(f"{heading}: it raised {raised}", name) from error

    def check_options(self) -> None:
        with self.rule("options"):
            plugin = self.fresh()
            options = encode(options_of(plugin))
            expect(
                encode(options_of(reloaded(plugin, with_state=False))) == options,
                "building it again from its attributes gives other options. Keep each argument "
                "of the constructor, unchanged, in the attribute of its own name",
            )
            offer = registry.offer_of(self.kind, plugin)
            if offer is not None and offer.plugin.options is not None:
                taken = options_of(plugin)
                expect(
                    set(offer.plugin.options.split()) == set(taken),
                    f"its Plugin record lists the options {offer.plugin.options!r}, but its "
                    f"constructor takes {' '.join(taken)!r}",
                )


def reloaded(plugin: Any, with_state: bool = True) -> Any:
    """The plugin after the trip through JSON that a saved predictor makes."""
    saved = [encode(options_of(plugin)), learned_state(plugin) if with_state else {}]
    options, state = json.loads(json.dumps(saved, allow_nan=False))
    rebuilt = construct(type(plugin), type(plugin).__name__, decode(options), from_text=False)
    restore_state(rebuilt, state)
    return rebuilt


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Move the global generators, on which no plugin may depend, and put them back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def left_unchanged(tensors: Mapping[str, Tensor]) -> Iterator[None]:
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    yield
    for name, tensor in tensors.items():
        expect(same(tensor, before[name]), f"it changed {name} in place. Work on a copy")


def same(first: Tensor, second: Tensor, tolerance: float = 0.0) -> bool:
    if first.shape != second.shape or first.layout != second.layout:
        return False
    if first.layout == torch.sparse_csr:
        parts = (Tensor.crow_indices, Tensor.col_indices, Tensor.values)
        return all(same(part(first), part(second), tolerance) for part in parts)
    first, second = first.cpu(), second.cpu()
    if not tolerance:
        return torch.equal(first, second)
    return torch.allclose(first.double(), second.double(), rtol=0, atol=tolerance)


def described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} {tuple(value.shape)} on {value.device}"
    return f"a {type(value).__name__}"
