"""The saved model's format: versioned JSON beside archives of plain arrays, with no pickle."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from faircover.core.errors import InputError, require
from faircover.files.options import FilePath
from faircover.files.outputs import OutFolder
from faircover.plugins.datasets.shared.features import MAX_CATEGORIES, OneHot, Standardised
from faircover.storage.document import Document, Format, read_document, write_document

DOCUMENT = "model.json"
_PACKAGES = ("faircover", "torch", "torch-geometric", "numpy")
_STEMS = {"weights": "tensors", "seen": "private-labels"}
_RESTORE = "Restore the folder, or train and save again"

Tensors = Mapping[str, Tensor]


def from_format_1(document: Document) -> Document:
    """Upgrade a model of format 1, whose one archive also held sums of each node's features."""
    model = dict(document["model"])
    layout, checksum = model["layout"], model.pop("tensors")
    archive = {"file": f"tensors-{checksum[:16]}.npz", "sha256": checksum}
    model |= {"archives": {"weights": archive}, "skill": None}
    if layout["reads_edges"]:
        arrays = {"keys": "seen/keys", "uses": "seen/uses"}
        arrays |= {"labels": "labels", "memberships": "memberships"}
        model["archives"]["seen"] = archive | {"arrays": arrays}
    if encoding := layout["encoding"]:
        rows = model["predictor"]["summary"]["rows"]  # the table had at least these
        features = [asdict(_feature(column, rows)) for column in encoding["features"]]
        model["layout"] = layout | {"encoding": encoding | {"features": features, "rows": rows}}
    return document | {"model": model}


def _feature(column: Document, rows: int) -> Standardised | OneHot:
    if "unit" in column:  # the largest value of any row
        mean, deviation = (column[key] * column["unit"] for key in ("mean", "deviation"))
        return Standardised(
            column["name"], mean if deviation else 0.0, deviation, column["flagged"]
        )
    # The file does not say which categories were rare, so it keeps the name of none.
    digest, cut = OneHot(column["name"], ()).digest, len(column["values"]) >= MAX_CATEGORIES
    values = tuple(None if value is None else digest(value) for value in column["values"])
    return OneHot(column["name"], values, cut, rows if cut else len(values), hashed=True)


MODEL = Format("saved model", "format_version", lambda d: d["model"], (from_format_1,))


def model_folder(path: FilePath) -> OutFolder:
    return OutFolder(path, [DOCUMENT])


def write_model(
    path: FilePath, content: Document, weights: Tensors, seen: Tensors | None
) -> Path | None:
    """Return the file of ``seen``, which is for its owner alone.

    The document is replaced last and names its own archives, so a kill leaves a whole model.
    """
    folder, archives = model_folder(path), {}
    for part, tensors in {"weights": weights, "seen": seen}.items():
        if tensors is None:
            continue
        packed = _packed({f"{part}/{name}": tensor for name, tensor in tensors.items()})
        checksum = hashlib.sha256(packed).hexdigest()
        archives[part] = {"file": f"{_STEMS[part]}-{checksum[:16]}.npz", "sha256": checksum}
        with folder.writing(archives[part]["file"], private=part == "seen") as scratch:
            scratch.write_bytes(packed)
    versions = {package: version(package) for package in _PACKAGES}
    with folder.writing(DOCUMENT) as scratch:
        model = content | {"archives": archives}
        write_document(scratch, MODEL.stamp({"versions": versions, "model": model}))
    for stem in _STEMS.values():
        folder.remove_others(f"{stem}-*.npz", [archive["file"] for archive in archives.values()])
    return None if seen is None else folder.path / archives["seen"]["file"]


def read_model(path: FilePath) -> tuple[Document, Tensors, Tensors | None]:
    """The arguments of ``write_model``. The file of ``seen`` may have been left behind."""
    folder = Path(path)
    require(
        (folder / DOCUMENT).is_file(),
        f"it is not a folder with a {DOCUMENT}, as a run that saves its model writes",
    )
    content = MODEL.upgrade(read_document(folder / DOCUMENT, "a saved model"))["model"]
    archives = content["archives"]
    weights = _read(folder, archives["weights"], "weights")
    if weights is None:
        raise InputError(f"{archives['weights']['file']} is missing or damaged. {_RESTORE}")
    return content, weights, _read(folder, archives["seen"], "seen") if "seen" in archives else None


def _packed(tensors: Tensors) -> bytes:
    arrays: dict[str, Any] = {
        name: (t.float() if t.dtype == torch.bfloat16 else t).detach().cpu().numpy()
        for name, t in tensors.items()
    }
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _read(folder: Path, archive: Document, part: str) -> Tensors | None:
    """None if the file is not there, or is another user's."""
    path = folder / Path(archive["file"]).name
    try:
        packed = path.read_bytes()
    except (FileNotFoundError, PermissionError):
        return None
    require(
        hashlib.sha256(packed).hexdigest() == archive["sha256"],
        f"{path.name} is missing or damaged. {_RESTORE}",
    )
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        stored = archive.get("arrays") or {
            name.removeprefix(f"{part}/"): name for name in arrays if name.startswith(f"{part}/")
        }
        return {name: torch.from_numpy(arrays[place]) for name, place in stored.items()}
