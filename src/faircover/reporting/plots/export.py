"""Figures as files."""

import io
import os
from pathlib import Path

from matplotlib.figure import Figure

from faircover.core.errors import require
from faircover.storage.atomic import atomic_path

DPI = 130


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a .png, .svg or .pdf file, atomically."""
    suffix = Path(path).suffix.lower()
    require(suffix in (".png", ".svg", ".pdf"), f"{path} must end in .png, .svg or .pdf")
    with atomic_path(path) as scratch:
        figure.savefig(scratch, format=suffix[1:], dpi=DPI)


def to_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
