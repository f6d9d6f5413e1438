"""JSON Lines files, plain or gzipped: one object a line, read in blocks."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faircover.core.errors import require
from faircover.files.formats.reader import Chunk, TableReader, common_schema, open_text, reading
from faircover.files.options import ReadOptions

BLOCK_CHARACTERS = 4_000_000


class JsonLinesReader(TableReader):
    """Any line may bring a new key or a wider type, so opening takes a pass over the file."""

    unit = "line"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.decimal, self._encoding = path, options.decimal, options.encoding
        schemas = [self._parse(lines, places).schema for lines, places, _ in self._lines()]
        require(any(schemas), f"{path} is empty")
        with reading(path, "JSON Lines"):
            self._schema = common_schema(schemas)
        super().__init__(path, self._schema.names())

    def _lines(self) -> Iterator[tuple[list[str], NDArray[np.int64], int]]:
        """Lines that are not empty, their numbers, and the bytes read so far."""
        done = 0
        with open_text(self.path, self._encoding) as (stream, raw):
            while lines := stream.readlines(BLOCK_CHARACTERS):
                if filled := [k for k, line in enumerate(lines) if line.strip()]:
                    yield [lines[k].strip() for k in filled], np.add(filled, done + 1), raw.tell()
                done += len(lines)

    def _parse(
        self, lines: list[str], places: NDArray[np.int64], schema: pl.Schema | None = None
    ) -> pl.DataFrame:
        with reading(self.path, "JSON Lines"):
            try:
                text = "\n".join(lines).encode()
                return pl.read_ndjson(text, schema=schema, infer_schema_length=None)
            except pl.exceptions.PolarsError as error:  # which names no line
                for line, place in zip(lines, places, strict=True):
                    if not _is_object(line):
                        problem = "this is not one JSON object, or it holds NaN in place of null"
                        raise self.error(place, problem) from error
                raise

    def _blocks(self) -> Iterator[tuple[Chunk, int, int]]:
        size = self.path.stat().st_size
        for lines, places, done in self._lines():
            frame = self._parse(lines, places, self._schema)
            frame.columns = list(self.columns)
            yield Chunk(self, frame, places), done, size


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line, parse_constant=int), dict)  # int refuses NaN
    except (ValueError, RecursionError):
        return False
