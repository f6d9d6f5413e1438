"""The table of Wu, Zhou, Kang and Zhou (2025), with what it takes to tell a gap from noise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from faircover.core.audit_report import label_scope
from faircover.core.display import Table, counted
from faircover.studies.records import cell_record
from faircover.studies.slices import Cell, cell_name, grouped, varying

LEGEND = (
    "Accuracy, coverage and their gaps are in per cent; a metric's gap is a share, like c. After "
    "± stands the standard deviation over seeds. Rates are averaged over splits and seeds before "
    "a gap is taken. Intervals are at 95%, from the held-out rows. 'Shuffled' is the mean and the "
    "95th percentile of the gap when groups are dealt out at random: a gap below that percentile "
    "may be noise. 'One split' is the gap that a single test set shows on average."
)
_ROW_KEYS = ("model", "score", "strategy", "alpha", "closeness")

Record = dict[str, Any]
Column = tuple[str, Callable[[Record], str]]


@dataclass(frozen=True)
class _Figure:
    """One quantity of ``cell_record``, and how to print it."""

    key: str
    title: str
    scale: int
    digits: int

    def text(self, record: Record, separator: str, *suffixes: str) -> str:
        values = (record[self.key + suffix] for suffix in suffixes)
        shown = [f"{self.scale * v:z.{self.digits}f}" for v in values if v is not None]
        return separator.join(shown) or "n/a"

    def value(self) -> Column:
        return self.title, lambda record: self.text(record, " ± ", "", "_sd")

    def interval(self) -> Column:
        return "interval", lambda record: self.text(record, " to ", "_low", "_high")

    def against_noise(self) -> list[Column]:
        parts = ("_shuffled", "_shuffled_high")
        return [self.value(), self.interval(), ("shuffled", lambda r: self.text(r, ", ", *parts))]


_LEVELS = [
    _Figure("accuracy", "accuracy", 100, 1).value(),
    _Figure("coverage", "coverage", 100, 1).value(),
    _Figure("mean_size", "set size", 1, 2).value(),
]
_GAPS = [_Figure("coverage_gap", "coverage gap", 100, 1), _Figure("size_gap", "size gap", 1, 2)]
_CHANGE = _Figure("coverage_gap_change", "change", 100, 1)


def study_tables(results: Sequence[Cell], *, wide: bool) -> list[Table]:
    """The tables of each data set and protocol. Unless ``wide``, each gap gets its own."""
    return [t for cells in grouped(results, "dataset", "protocol") for t in _tables(cells, wide)]


def _tables(cells: Sequence[Cell], wide: bool) -> Iterator[Table]:
    name, keys = (
        cell_name(cells[0], ("dataset", "protocol")),
        varying(cells, _ROW_KEYS) or ["model"],
    )

    def table(title: str, columns: Sequence[Column], shown: Sequence[Cell] = cells) -> Table:
        rows = [
            ["-" if record[key] is None else str(record[key]) for key in keys]
            + [text(record) for _, text in columns]
            for record in map(cell_record, shown)
        ]
        header = ["c" if key == "closeness" else key for key in keys] + [h for h, _ in columns]
        return Table(f"{name}: {title}", header, rows, text_columns=range(len(keys)))

    gaps = [column for gap in _GAPS for column in (gap.against_noise() if wide else [gap.value()])]
    yield table(_shared_terms(cells[0], keys), _LEVELS + gaps)
    for gap in [] if wide else _GAPS:
        yield table(f"the {gap.title} against noise", gap.against_noise())
    scope = label_scope(cells[0]["positive_labels"], cells[0]["classes"])
    for metric, entry in cells[0]["metrics"].items():
        by_label = scope and entry["comparisons"][0]["label"] is not None
        yield table(f"{metric}.{scope}" if by_label else metric, _metric_columns(metric))
    if changed := [cell for cell in cells if cell["coverage_gap_change"]]:
        columns: list[Column] = [
            ("against", lambda record: record["coverage_gap_against"]),
            ("change", lambda record: _CHANGE.text(record, "", "")),
            _CHANGE.interval(),
        ]
        yield table("change in the coverage gap, on the same rows", columns, changed)


def _metric_columns(metric: str) -> list[Column]:
    gap = _Figure(f"{metric}_gap", "gap", 1, 3)

    def above(record: Record) -> str:
        share = record[f"{metric}_share_above_closeness"]
        return "-" if share is None else f"{share:.0%}"

    return [
        *gap.against_noise(),
        ("one split", lambda record: gap.text(record, "", "_per_split")),
        ("splits above c", above),
    ]


def _shared_terms(cell: Cell, row_keys: Sequence[str]) -> str:
    fixed = cell_name(cell, [key for key in _ROW_KEYS if key not in row_keys])
    counts = [counted(cell["seeds"], "seed"), counted(cell["splits"], "split")]
    return ", ".join(
        filter(None, [fixed, *counts, f"{cell['calibration_rows']:,} calibration rows"])
    )
