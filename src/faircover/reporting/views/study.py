"""A study's tables: the top label's figures, the sets', and what tells a gap from noise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from faircover.auditing.report import label_scope
from faircover.core.registry.options import option_text
from faircover.core.warnings import warnings_in
from faircover.core.wording import counted, listed
from faircover.experiments.studies.report import StudyReport, remark, result_record
from faircover.experiments.studies.slices import Result, grouped, result_name, varying
from faircover.reporting.blocks import Block, Table, warning_lines

PAPER_LEGEND = (
    "Shares and their gaps are in per cent, and after ± stands the standard deviation over seeds. "
    "The top label's gaps are those of single predictions, as papers on fair GNNs report them: "
    "each training's gap is taken, and then their mean. They say nothing of the sets' gaps. "
    "'Majority' is the accuracy of always naming the commonest class. 'Empty' and 'full' are the "
    "shares of sets with no label and with all, and in brackets those of the group that has most."
)
LEGEND = (
    "'Most empty, full' are the highest shares of such sets in any group. A set is 'referred' "
    "unless it holds one label. In a metric's own table its gap is a share, "
    "like c. The sets' rates are averaged over splits and seeds "
    "before a gap is taken. Intervals are at 95%, from the held-out rows. 'Shuffled' is "
    "the mean and the 95th percentile of the gap when groups are dealt out at random: a gap below "
    "that percentile may be noise. 'One split' is the gap that a single test set shows on average."
)
_ROW_KEYS = ("model", "score", "strategy", "alpha", "closeness")

Record = dict[str, Any]
Column = tuple[str, Callable[[Record], str]]


@dataclass(frozen=True)
class _Figure:
    """One quantity of ``result_record``, and how to print it."""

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

    def with_highest(self) -> Column:
        """Over all rows, and in brackets in the group where it is highest."""
        return self.title, lambda record: self.text(record, " (", "", "_highest") + ")"

    def interval(self) -> Column:
        return "interval", lambda record: self.text(record, " to ", "_low", "_high")

    def against_noise(self) -> list[Column]:
        parts = ("_shuffled", "_shuffled_high")
        return [self.value(), self.interval(), ("shuffled", lambda r: self.text(r, ", ", *parts))]


_ACCURACY = _Figure("accuracy", "accuracy", 100, 1).value()
_TOP_LABEL = [
    _ACCURACY,
    ("majority", lambda record: f"{100 * record['majority_accuracy']:.1f}"),
    _Figure("auc", "AUC", 100, 1).value(),
    _Figure("macro_f1", "macro F1", 100, 1).value(),
    _Figure("top_label_parity_gap", "parity gap", 100, 1).value(),
    _Figure("top_label_opportunity_gap", "opportunity gap", 100, 1).value(),
]
_VALIDATION = [
    _Figure("validation_accuracy", "accuracy", 100, 1).value(),
    _Figure("validation_auc", "AUC", 100, 1).value(),
    _Figure("validation_top_label_parity_gap", "parity gap", 100, 1).value(),
]
_SETS = [
    _Figure("coverage", "coverage", 100, 1).value(),
    _Figure("mean_size", "set size", 1, 2).value(),
]
_GAPS = [_Figure("coverage_gap", "coverage gap", 100, 1), _Figure("size_gap", "size gap", 1, 2)]
_SHARES = [
    _Figure("empty_share", "empty", 100, 1),
    _Figure("referral_share", "referred", 100, 1),
    _Figure("full_share", "full", 100, 1),
]
_EXTREMES = [share.with_highest() for share in _SHARES[::2]]
# For a terminal, where two more columns would break the rows.
_MOST: Column = (
    "most empty, full",
    lambda record: ", ".join(share.text(record, "", "_highest") for share in _SHARES[::2]),
)
_CHANGE = _Figure("coverage_gap_change", "change", 100, 1)


def blocks(report: StudyReport, *, wide: bool = False) -> list[Block]:
    blocks: list[Block] = [introduction(report)]
    for dataset in report.datasets:
        results = [result for result in report.results if result["dataset"] == dataset["title"]]
        if dataset["notes"]:
            blocks.append(f"{dataset['title']}: {' '.join(dataset['notes'])}")
        blocks += study_tables(results, wide=wide) if results else []
    return [*blocks, PAPER_LEGEND, LEGEND, *warning_lines(warnings_in(report.to_dict()))]


def introduction(report: StudyReport) -> str:
    failed = f", and {counted(len(report.failures), 'failure')}" if report.failures else ""
    reused = f" {report.reused:,} of the results were reused from the cache." * bool(report.reused)
    return f"{report.title}: {counted(len(report.results), 'result')}{failed}.{reused}"


def study_tables(results: Sequence[Result], *, wide: bool) -> list[Table]:
    """The tables of one data set. Unless ``wide``, each gap of the sets gets its own."""
    of_sets = [t for part in grouped(results, "protocol") for t in _set_tables(part, wide)]
    return [*_model_tables([first for first, *_ in grouped(results, "model")]), *of_sets]


def paper_tables(results: Sequence[Result]) -> Iterator[Table]:
    """For each data set and protocol, the top label's figures beside those of the sets."""
    for part in grouped(results, "dataset", "protocol"):
        metrics = [_Figure(f"{m}_gap", f"{m} gap", 100, 1).value() for m in part[0]["metrics"]]
        spans = {
            "validation": _VALIDATION if any(result["model_options"] for result in part) else [],
            "top label": _TOP_LABEL,
            "sets": [*_SETS, *(gap.value() for gap in _GAPS), *metrics, *_EXTREMES],
        }
        keys = _row_keys(part)
        title = f"{result_name(part[0], ('dataset', 'protocol'))}: {_shared_terms(part[0], keys)}"
        if any(map(remark, part)):
            spans[""] = [("remark", lambda record: record["remark"] or "")]
        table = _table(title, part, keys, [column for span in spans.values() for column in span])
        yield replace(table, spans=[(name, len(span)) for name, span in spans.items() if span])


def _model_tables(results: Sequence[Result]) -> Iterator[Table]:
    """What does not depend on the sets. ``results`` holds one for each model."""
    name, first = results[0]["dataset"], results[0]
    positives = first["point"]["positive_labels"]
    scope = f" (gaps for {listed(positives)})" * (len(positives) < len(first["classes"]))
    title = f"{name}: the top label{scope}, {counted(first['seeds'], 'seed')}"
    yield _table(title, results, ["model"], _TOP_LABEL)
    if any(result["model_options"] for result in results):
        title = f"{name}: the top label on the validation nodes. Choose options by this table"
        yield _table(title, results, ["model"], _VALIDATION)
    if fair := [result for result in results if result["target_gap"]]:
        rows = [
            [
                result["model"],
                result["target_gap"]["gap"].replace("_", " "),
                f"{100 * result['target_gap']['value']:.1f}",
                result["target_gap"]["against"],
                f"{100 * result['target_gap']['reference']:.1f}",
                result["target_gap"]["verdict"],
            ]
            for result in fair
        ]
        header = ["model", "target", "gap", "against", "its gap", "verdict"]
        title = f"{name}: does each fair model lower its target gap?"
        yield Table(title, header, rows, text_columns=(0, 1, 3, 5))


def _set_tables(results: Sequence[Result], wide: bool) -> Iterator[Table]:
    name, keys = result_name(results[0], ("dataset", "protocol")), _row_keys(results)

    def table(title: str, columns: Sequence[Column], shown: Sequence[Result] = results) -> Table:
        return _table(
            f"{name}: {title}", shown, keys, [*columns, *(_EXTREMES if wide else [_MOST])]
        )

    gaps = [column for gap in _GAPS for column in (gap.against_noise() if wide else [gap.value()])]
    yield table(_shared_terms(results[0], keys), [_ACCURACY] * wide + _SETS + gaps)
    yield _group_table(f"{name}: the sets in each group", results, keys)
    for gap in [] if wide else _GAPS:
        yield table(f"the {gap.title} against noise", gap.against_noise())
    scope = label_scope(results[0]["positive_labels"], results[0]["classes"])
    for metric, entry in results[0]["metrics"].items():
        by_label = scope and entry["comparisons"][0]["label"] is not None
        title = f"{metric} of the sets"
        yield table(f"{title}.{scope}" if by_label else title, _metric_columns(metric))
    if changed := [result for result in results if result["coverage_gap_change"]]:
        columns: list[Column] = [
            ("against", lambda record: record["coverage_gap_against"]),
            ("change", lambda record: _CHANGE.text(record, "", "")),
            _CHANGE.interval(),
        ]
        yield table("change in the coverage gap, on the same rows", columns, changed)


def _group_table(title: str, results: Sequence[Result], keys: Sequence[str]) -> Table:
    header, names = _naming_columns(results, keys)
    figures = [_Figure("coverage", "coverage", 100, 1), _Figure("mean_size", "set size", 1, 2)]
    figures += _SHARES
    rows = [
        [*naming, name, f"{group['rows']:,}", *(figure.text(group, "", "") for figure in figures)]
        for naming, result in zip(names, results, strict=True)
        for name, group in result["groups"].items()
    ]
    titles = ["rows", *(figure.title for figure in figures)]
    return Table(title, [*header, "group", *titles], rows, range(len(header) + 1))


def _row_keys(results: Sequence[Result]) -> list[str]:
    return varying(results, _ROW_KEYS) or ["model"]


def _table(
    title: str, results: Sequence[Result], keys: Sequence[str], columns: Sequence[Column]
) -> Table:
    """A row for each result, named by ``keys``. A swept option has a column beside the model."""
    header, rows = _naming_columns(results, keys)
    records = map(result_record, results)
    cells = [row + [text(r) for _, text in columns] for row, r in zip(rows, records, strict=True)]
    return Table(title, header + [name for name, _ in columns], cells, range(len(header)))


def _naming_columns(
    results: Sequence[Result], keys: Sequence[str]
) -> tuple[list[str], list[list[str]]]:
    columns: list[tuple[str, list[Any]]] = []
    for key in keys:
        source = "model_family" if key == "model" else key
        columns.append(("c" if key == "closeness" else key, [r[source] for r in results]))
        if key == "model":
            options = dict.fromkeys(option for r in results for option in r["model_options"])
            columns += [(o, [r["model_options"].get(o) for r in results]) for o in options]
    texts = [["-" if v is None else option_text(v) for v in values] for _, values in columns]
    return [name for name, _ in columns], [list(row) for row in zip(*texts, strict=True)]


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


def _shared_terms(result: Result, row_keys: Sequence[str]) -> str:
    fixed = result_name(result, [key for key in _ROW_KEYS if key not in row_keys])
    counts = [counted(result["seeds"], "seed"), counted(result["splits"], "split")]
    return ", ".join(
        filter(None, [fixed, *counts, f"{result['calibration_rows']:,} calibration rows"])
    )
