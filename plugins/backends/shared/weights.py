"""Copying a module's weights, and telling one set of weights from another."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from xxhash import xxh3_128


def copy_of_weights(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and the saved buffers, such as batch normalisation's means."""
    state = module.state_dict()
    return {name: value.clone() for name, value in state.items() if isinstance(value, Tensor)}


def fingerprint(weights: Mapping[str, Any]) -> str:
    """A digest of the tensors in a state dictionary, whatever their device."""
    digest = xxh3_128()
    for name, value in sorted(weights.items()):
        if isinstance(value, Tensor):
            digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
            value = value.detach().cpu()
            if value.layout != torch.strided:
                value = value.to_sparse_coo().coalesce()
                digest.update(value.indices().numpy().tobytes())
                value = value.values()
            if value.numel():
                flat = value.reshape(-1).clone(memory_format=torch.contiguous_format)
                digest.update(flat.view(torch.uint8).numpy().data)
    return digest.hexdigest()
