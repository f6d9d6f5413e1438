"""Stored files of strict JSON, with a version, a checksum, and the steps from older versions."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from faircover.core.errors import InputError, require
from faircover.storage.atomic import atomic_path

Document = dict[str, Any]


def write_document(
    path: str | os.PathLike[str], document: dict[str, Any], *, private: bool = False
) -> None:
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
    with atomic_path(path, private=private) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_document(path: str | os.PathLike[str], kind: str = "a saved predictor") -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not {kind}, or is truncated: it is not valid JSON ({error})"
        ) from error


def checksum(content: Any) -> str:
    # Formatting tools reorder keys and turn 1.0 into 1, and neither changes the content.
    canonical = json.dumps(json.loads(json.dumps(content), parse_int=float), sort_keys=True)
    return hashlib.sha256(canonical.encode()).hexdigest()


@dataclass(frozen=True)
class Format:
    """``steps[v - 1]`` turns a document of version ``v`` into one of the next.

    ``key`` holds the version, and ``checked`` picks the part that the checksum covers.
    """

    name: str
    key: str
    checked: Callable[[Document], Any]
    steps: Sequence[Callable[[Document], Document]] = ()

    @property
    def version(self) -> int:
        return len(self.steps) + 1

    def stamp(self, document: Document) -> Document:
        """The document with today's version and its checksum."""
        content = {key: value for key, value in document.items() if key != self.key}
        return {self.key: self.version, **content, "checksum": checksum(self.checked(content))}

    def upgrade(self, document: Any) -> Document:
        """A stored document of any release in today's form, if it is as it was saved."""
        found = document.get(self.key) if isinstance(document, dict) else None
        require(type(found) is int and found >= 1, f"it has no {self.key}, so it is no {self.name}")
        require(
            document[self.key] <= self.version,
            f"it has {self.key} {found}, and this faircover reads up to {self.version}. "
            "Upgrade faircover",
        )
        require(
            document.get("checksum") == checksum(self.checked(document)),
            "it was edited or damaged after it was saved, so its promise no longer holds. "
            f"Restore it, or make a new {self.name}",
        )
        upgraded: Document = document
        for step in self.steps[document[self.key] - 1 :]:
            upgraded = step(upgraded)
        return upgraded
