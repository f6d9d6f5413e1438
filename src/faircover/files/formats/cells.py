"""What text files and workbooks share: rows of text, among which the header has to be found."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from faircover.files.formats.reader import Chunk, TableReader

HEADER_WITHIN = 100
MarksHeader = Callable[[str], bool]


class Line(NamedTuple):
    """One of a table's first lines. ``number`` counts from 0."""

    number: int
    cells: Sequence[str]
    separator: str = ""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


def marked_header(lines: Sequence[Line], marks_header: MarksHeader) -> Line | None:
    """The line with a cell that only a header has, unless one above it is as wide."""
    widest = 1
    for line in lines:
        # A line as wide as the header is no title, and must not be skipped.
        if len(line.filled) > widest and any(map(marks_header, line.filled)):
            return line
        widest = max(widest, len(line.filled))
    return None


def find_header(lines: Sequence[Line], marks_header: MarksHeader, edge_list: bool) -> Line:
    """The marked header, or else the first line with two cells. Lines above it are a title."""
    # In an edge list, "a," is an edge that lacks an end.
    wide = (line for line in lines if len(line.cells if edge_list else line.filled) > 1)
    return marked_header(lines, marks_header) or next(wide, lines[0])


class CellReader(TableReader):
    """Every cell is text. An ``edge_list`` may lack a header, so its first line is a row too."""

    def __init__(self, path: Path, header: Sequence[str], edge_list: bool) -> None:
        names = list(header)
        while names and not names[-1].strip():
            names.pop()
        self._edge_list = edge_list
        super().__init__(path, [""] * max(2, len(names)) if edge_list else names)

    def _chunk(self, cells: pl.Series, places: pl.Series) -> Chunk:
        """The rows that are not empty, from a list of cells for each."""
        filled = cells.list.join("").str.contains(r"\S")
        cells, places = cells.filter(filled), places.filter(filled)
        width, counts = len(self.columns), cells.list.len()
        if (counts != width).any():
            ragged = (counts < width) | cells.list.slice(width).list.join("").str.contains(r"\S")
            if ragged.any():
                row = ragged.arg_true()[0]
                raise self.error(places[row], self._ragged(counts[row]) + self.advice)
            cells = cells.list.head(width)
        # One operation for all the cells, since a table may have thousands of columns.
        rows = len(cells)
        by_column = np.arange(rows * width, dtype=np.uint32).reshape(rows, width).T.ravel()
        flat = cells.explode().gather(by_column).replace("", None)
        frame = pl.DataFrame(
            [flat.slice(k * rows, rows).alias(name) for k, name in enumerate(self.columns)]
        )
        chunk = Chunk(self, frame, places.to_numpy().astype(np.int64))
        if not self._edge_list:
            self._refuse_second_header(chunk)
        return chunk

    def _ragged(self, count: int) -> str:
        return "this row has a value to the right of the header. Name its column, or remove it"

    def _refuse_second_header(self, chunk: Chunk) -> None:
        named = {c: name for c, name in zip(self.columns, self.header, strict=True) if name.strip()}
        cells = (chunk.frame[column] == name for column, name in named.items())
        if not (first := next(cells)).any():
            return
        same = chunk.frame.select(pl.all_horizontal(first, *cells)).to_series()
        if same.any():
            raise chunk.error(same.arg_true()[0], "the header is repeated here; remove this line")
