"""Finds a workbook's formulas that were never calculated, which read as empty or as 0."""

import re
import zipfile
from collections import defaultdict
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree


def without_result(path: Path, sheet: str) -> dict[int, list[int]]:
    """The rows of such cells, by column. Both count from 0."""
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = next(own for own in book.iterfind(".//{*}sheet") if own.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(own.get("Target", "") for own in links if own.get("Id") == link)
        content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"<(\w+:)?f[\s/>]", content):
        return {}
    results: dict[int, dict[int, str | None]] = defaultdict(dict)
    row = -1
    for _, line in ElementTree.iterparse(BytesIO(content)):
        if line.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(line.get("r", row + 2)) - 1, -1
        for cell in line:
            column = _column(cell.get("r", "")) if cell.get("r") else column + 1
            if cell.find("{*}f") is not None:
                result = cell.findtext("{*}v")
                results[column][row] = result if cell.get("t") == "str" else result or None
        line.clear()
    # XlsxWriter saves 0 for every formula, and asks for them to be calculated on loading.
    asks = any(own.get("fullCalcOnLoad") in ("1", "true") for own in book.iterfind("{*}calcPr"))
    found = {}
    for column, own in results.items():
        zeros = asks and set(own.values()) <= {"0", None}
        found[column] = [row for row, result in own.items() if zeros or result is None]
    return found


def _column(reference: str) -> int:
    """
    >>> _column("A1"), _column("AB12")
    (0, 27)
    """
    letters = reference.rstrip("0123456789").upper()
    return sum(26**k * (ord(letter) - ord("@")) for k, letter in enumerate(letters[::-1])) - 1
