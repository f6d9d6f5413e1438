"""The sensitive columns that a user names, such as ``sex`` or ``age:25,40,62``."""

import re
from collections.abc import Sequence

from faircover.files.formats.reader import TableReader
from faircover.inputs.groups import check_bands

_BANDED = re.compile(r"(.+):\s*([-+.\d]+(?:\s*,\s*[-+.\d]+)*)\s*")


def find_groups(
    table: TableReader, groups: str | Sequence[str]
) -> tuple[list[str], dict[str, list[float]]]:
    """The file's columns, and the bands of those that have some."""
    columns, bands = [], {}
    for name in [groups] if isinstance(groups, str) else groups:
        cut = None if table.lookup(name) else _BANDED.fullmatch(name)
        columns.append(table.find(cut[1] if cut else name, "--group"))
        if cut:
            bands[columns[-1].strip()] = cut[2].split(",")
    return list(dict.fromkeys(columns)), check_bands(bands)  # type: ignore[arg-type]


def split_bands(groups: Sequence[str]) -> tuple[list[str], dict[str, list[float]]]:
    """The same before any file is open, so that whatever looks like bands is taken for them."""
    cuts = list(map(_BANDED.fullmatch, groups))
    bands = {cut[1].strip(): cut[2].split(",") for cut in cuts if cut}
    names = [cut[1] if cut else name for name, cut in zip(groups, cuts, strict=True)]
    return names, check_bands(bands)  # type: ignore[arg-type]
