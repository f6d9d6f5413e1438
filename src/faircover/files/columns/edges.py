"""A user's edges in the form that ``NodeData`` asks for, from arrays or from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from faircover.core.data.columns import first_row, fold
from faircover.core.errors import require
from faircover.core.rates.bounds import Array
from faircover.core.wording import counted, listed
from faircover.files.columns.numbers import read_feature
from faircover.files.formats.cells import CellReader
from faircover.files.formats.reader import Chunk, TableReader, is_plain
from faircover.files.formats.suffixes import open_table
from faircover.files.options import FilePath, ReadOptions
from faircover.plugins.datasets.shared.edges import no_edges, undirected

_USUAL_HEADERS = {"source": "target", "src": "dst", "from": "to", "node1": "node2", "id1": "id2"}


@dataclass(frozen=True)
class Edges:
    index: Tensor = field(default_factory=no_edges)
    weights: Tensor | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        sources: ArrayLike,
        targets: ArrayLike,
        nodes: int,
        weights: Array | None = None,
        *,
        listed_once: bool = False,
    ) -> Self:
        """``listed_once`` says that undirected edges are usually given in one direction only."""
        first, second = np.asarray(sources, np.int64), np.asarray(targets, np.int64)
        index, proper = undirected(first, second, nodes), first != second
        keys = np.sort((first * nodes + second)[proper])
        repeats = int((keys[1:] == keys[:-1]).sum())
        one_way, notes = index.shape[1] - (len(keys) - repeats), []
        if one_way and not (listed_once and one_way == index.shape[1] // 2):
            notes.append(
                f"Edges are undirected here: {one_way:,} of {index.shape[1] // 2:,} were given one "
                "way only, and now run both ways."
            )
        dropped = {"self-loop": len(first) - len(keys), "repeated edge": repeats}
        if names := [counted(count, name) for name, count in dropped.items() if count]:
            notes.append(f"Left out: {' and '.join(names)}.")
        if weights is None:
            return cls(index, None, tuple(notes))
        first, second, weights = first[proper], second[proper], np.tile(weights[proper], 2)
        both_ways = np.concatenate([first * nodes + second, second * nodes + first])
        edge = np.searchsorted((index[0] * nodes + index[1]).numpy(), both_ways)
        means = np.bincount(edge, weights) / np.bincount(edge)
        if not np.allclose(means[edge], weights, rtol=1e-5, atol=0):
            notes.append("An edge that was given with several weights has their mean.")
        return cls(index, torch.from_numpy(means).float(), tuple(notes))


def read_ids(chunk: Chunk, column: str) -> pl.Series:
    """The nodes' ids as text, so that no digit of a long one is lost."""
    ids = chunk.text(column)
    if ids.has_nulls():
        raise chunk.error(ids.is_null().arg_true()[0], f"the id {column.strip()!r} is empty")
    keys = _keys(ids)
    if (repeated := ~keys.is_first_distinct()).any():
        row = repeated.arg_true()[0]
        first = chunk.places[(keys == keys[row]).arg_true()[0]]
        raise chunk.error(
            row, f"the id {ids[row]!r} is on {chunk.table.unit} {first} too; ids must be unique"
        )
    return ids


def read_edges(
    path: FilePath, nodes: Chunk, ids: pl.Series | None, options: ReadOptions, weight: str | None
) -> Edges:
    """Read pairs of the ``ids`` of ``nodes``, or of row numbers without them, and any weights."""
    options = replace(options, skip_rows=None)  # that counts the lines of the nodes' file
    table = open_table(path, options, lambda cell: fold(cell) in _USUAL_HEADERS, edge_list=True)
    require(len(table.columns) >= 2, f"{path} needs two columns, one for each end of an edge")
    for line in table.comments:
        end = line.split(table.separator)[0].strip()
        require(
            ids is None or end not in ids,
            f"{path} starts with the id {end!r}, whose # would make the line a comment. Put the "
            "header source,target above it",
        )
    names = _names(table)
    ends, weights = _end_columns(names), weight and _weight_column(table, names, weight)
    require(weights not in ends, f"in {path}, {weight!r} is one end of the edges, not their weight")
    whole = table.read([*ends, *filter(None, [weights])])
    chunk = whole.select(ends)
    sources, targets = (_positions(chunk.text(c), ids, len(nodes)) for c in ends)
    named = weight is not None and not weight.strip().isdecimal()
    start = int(isinstance(table, CellReader) and _has_header(chunk, sources, targets, named))
    unknown = (sources.is_null() | targets.is_null())[start:]
    if unknown.any():
        row = unknown.arg_true()[0] + start
        end = chunk.text(ends[0 if sources[row] is None else 1])[row]
        wanted = (
            f"a row number from 0 to {len(nodes) - 1}. If edges hold ids, name their column "
            "with --id"
            if ids is None
            else f"an id in the nodes' column {ids.name.strip()!r}. Add the node or remove the edge"
        )
        problem = "one end of the edge is empty" if end is None else f"{end!r} is not {wanted}"
        raise chunk.error(row, f"{problem} ({unknown.sum():,} of {len(unknown):,} edges are bad)")
    require(len(unknown), f"{path} has a header but no edges; leave out --edges for a table alone")
    first, second = sources[start:].to_numpy(), targets[start:].to_numpy()
    if ids is None:
        _check_id_columns(path, nodes, np.concatenate([first, second]))
    values = _read_weights(whole, weights, start) if weights else None
    edges = Edges.of(first, second, len(nodes), values, listed_once=True)
    has_names = start or not isinstance(table, CellReader)
    unused = [(has_names and names[c]) or c for c in names if c not in (*ends, weights)]
    note = f"Not used in the edges: {listed(unused)}."
    return replace(edges, notes=(*edges.notes, note)) if unused else edges


def _names(table: TableReader) -> dict[str, str]:
    """Each column's name. A text file's header, if it has one, is still its first row."""
    names: Sequence[str | None] = table.columns
    if isinstance(table, CellReader):
        names = next(table.chunks()).select(table.columns).frame.row(0)
    return {c: (name or "").strip() for c, name in zip(table.columns, names, strict=True)}


def _end_columns(names: dict[str, str]) -> list[str]:
    """The columns with a usual pair of names, wherever they stand; or else the first two."""
    named = {fold(name): column for column, name in names.items()}
    for pair in _USUAL_HEADERS.items():
        if named.keys() >= set(pair):
            return [named[name] for name in pair]
    return list(names)[:2]


def _weight_column(table: TableReader, names: dict[str, str], weight: str) -> str:
    by_number = {str(number): column for number, column in enumerate(names, 1)}
    known = {fold(name): column for column, name in names.items()} | by_number
    require(
        fold(weight) in known,
        f"{table.path} has no column {weight!r} of weights: its first row is "
        f"{listed(list(names.values()))}. Without a header, give the column's number, such as 3",
    )
    return known[fold(weight)]


def _read_weights(chunk: Chunk, column: str, start: int) -> Array:
    rows = replace(chunk, frame=chunk.frame[start:], places=chunk.places[start:])
    weights = read_feature(rows, column).cast(pl.Float64, strict=False).to_numpy()
    if (broken := ~np.isfinite(weights)).any():
        raise rows.error(first_row(broken), "the edge's weight is empty, or is not a number")
    return weights


def _check_id_columns(path: FilePath, nodes: Chunk, ends: Array) -> None:
    """Ends that pass for row numbers may be the values of a column that numbers the nodes."""
    used, candidates = np.flatnonzero(np.bincount(ends)), []
    for column in nodes.frame:
        if not is_plain(column.dtype) or column.n_unique() < len(nodes):
            continue
        cells = column.str.strip_chars() if column.dtype == pl.String else column
        values = cells.cast(pl.Float64, strict=False).to_numpy()
        if np.isin(used, values).all() and (values[used] != used).any():
            candidates.append(column.name.strip())
    require(
        not candidates,
        f"the ends of the edges in {path} may be row numbers from 0, or values of the nodes' "
        f"column {listed(candidates)}, where they name other nodes. Name the column of ids with "
        "--id. If they are row numbers, add a column that holds those, and name that",
    )


def _keys(ids: pl.Series) -> pl.Series:
    """``7.0`` is the node ``7``: tools write whole numbers so once a column has held a gap."""
    return ids.str.replace(r"^([+-]?\d+)\.0{1,2}$", "${1}")


def _positions(ends: pl.Series, ids: pl.Series | None, nodes: int) -> pl.Series:
    """The row of the node that each cell names, and null where it names none."""
    if ids is not None:
        return _keys(ends).replace_strict(_keys(ids), np.arange(nodes), default=None)
    numbers = ends.cast(pl.Float64, strict=False)
    valid = numbers.is_between(0, nodes - 1) & (numbers == numbers.floor())
    return numbers.set(~valid.fill_null(False), None).cast(pl.Int64)


def _has_header(chunk: Chunk, sources: pl.Series, targets: pl.Series, named: bool) -> bool:
    """Whether the first row is a header: by its names, or by words above columns of numbers.

    ``named`` says that the user has picked a column by its name in that row.
    """
    first = tuple((cell or "").strip() for cell in chunk.frame.row(0))
    usual = _USUAL_HEADERS.get(fold(first[0])) == fold(first[1])
    nodes = sum(ends[0] is not None for ends in (sources, targets))
    if usual and nodes == 2 and not named:
        other = next(f"{a},{b}" for a, b in _USUAL_HEADERS.items() if a != fold(first[0]))
        raise chunk.error(
            0,
            f"{', '.join(first)} may be a header, or an edge between the nodes of those ids. "
            f"Start the file with a header whose names are no ids, such as {other}",
        )
    if usual or named or nodes or not all(first):
        return usual or named
    numbers = pl.DataFrame(
        chunk.text(c).cast(pl.Float64, strict=False) for c in chunk.frame.columns
    )
    if any(cell is not None for cell in numbers.row(0)):
        return False
    if any(column[1:].has_nulls() for column in numbers):
        raise chunk.error(
            0,
            f"{' and '.join(map(repr, first))} are not ids of nodes. If this row is a header, call "
            "the columns source and target. If edges hold ids, name their column with --id",
        )
    return True
