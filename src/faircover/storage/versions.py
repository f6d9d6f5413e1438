"""What all stored formats share: a version, a checksum, and the steps from older versions."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from faircover.core.errors import require

Document = dict[str, Any]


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
