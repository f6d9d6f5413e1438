"""How to read a table. This module imports nothing heavy."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass

from faircover.core.errors import InputError, require

FilePath = str | os.PathLike[str]

CHARACTER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself. None leaves the choice to the reader.

    ``separator`` is one character, ``"tab"`` or ``"space"``. ``decimal`` is ``"."`` or ``","``.
    ``skip_rows`` counts the lines above the header. ``sheet`` names a workbook's sheet.
    ``missing`` lists further words for a missing label or group, and ``not_missing`` words such
    as ``NA`` that are real ones.
    """

    separator: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    skip_rows: int | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("missing", "not_missing"):
            words = getattr(self, name)
            object.__setattr__(self, name, (words,) if isinstance(words, str) else tuple(words))
        both = {w.casefold() for w in self.missing} & {w.casefold() for w in self.not_missing}
        require(not both, f"--missing and --not-missing both name {', '.join(sorted(both))}")
        if self.separator is not None:
            separator = CHARACTER_NAMES.get(self.separator.lower(), self.separator)
            require(
                len(separator) == 1 and separator not in '"\r\n',
                f"--separator must be one character, tab or space, not {self.separator!r}",
            )
            object.__setattr__(self, "separator", separator)
        require(
            self.decimal in (None, ".", ","), f"--decimal must be '.' or ',', not {self.decimal!r}"
        )
        require(
            (self.skip_rows or 0) >= 0, f"--skip-rows must not be negative, but is {self.skip_rows}"
        )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError as error:
            raise InputError(
                f"--encoding {self.encoding} is unknown; usual ones are utf-8, cp1252 and utf-16"
            ) from error


DEFAULTS = ReadOptions()
