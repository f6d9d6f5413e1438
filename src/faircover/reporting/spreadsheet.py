"""CSV that a spreadsheet opens without running a name as a formula."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from faircover.files.formats.writing import write_table

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_records(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Text that starts like a formula gets a leading apostrophe; numbers stay as they are."""
    rows = [{_inert(key): _inert(value) for key, value in record.items()} for record in records]
    write_table(path, [pl.DataFrame(rows, infer_schema_length=None)])


def _inert(value: Any) -> Any:
    risky = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value
