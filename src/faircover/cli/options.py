"""The options that several commands share."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from faircover.core.errors import InputError, require
from faircover.files.options import ReadOptions
from faircover.files.outputs import PAGE, check_kind


def _page(path: Path | None) -> Path | None:
    if path:
        check_kind(path, PAGE)
    return path


TableFile = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="A table: CSV, TSV, Parquet (also a folder), Feather, JSON Lines or .xlsx.",
    ),
]
Label = Annotated[str, Option(help="The column of true labels.", metavar="COLUMN")]
Group = Annotated[
    list[str] | None,
    Option(
        help="A sensitive column, or bands of one: age:25,40,62. Repeat it to cross several.",
        metavar="COLUMN",
    ),
]
Id = Annotated[str | None, Option("--id", help="The column of row ids.", metavar="COLUMN")]
Feature = Annotated[
    list[str] | None,
    Option(
        help="A further column, for strategies that use features. Repeatable.", metavar="COLUMN"
    ),
]
Prefix = Annotated[str, Option(help="What the probability columns' names start with.")]
Classes = Annotated[
    list[str] | None,
    Option("--class", help="A class, if the file leaves them in doubt. Repeat it for all."),
]
Logits = Annotated[bool, Option("--logits", help="Those columns hold logits.")]

Score = Annotated[
    str | None,
    Option(
        help="A score, with any options: raps:penalty=0.01,k_reg=2. By default lac for two "
        "classes, and aps for more."
    ),
]
Strategy = Annotated[str, Option(help="A strategy; `faircover plugins` lists them.")]
Alpha = Annotated[float, Option(help="The share of sets that may miss the true label.")]
Metric = Annotated[list[str] | None, Option(help="A fairness metric. Repeat it for several.")]
Closeness = Annotated[float | None, Option(help="The largest gap accepted, such as 0.1.")]
Limits = Annotated[
    list[str] | None,
    Option(
        "--closeness",
        help="The largest gap accepted, such as 0.1. Or repeat it as METRIC=0.1 for each metric.",
        metavar="C",
    ),
]
Separately = Annotated[
    bool, Option("--separately", help="Compare the groups of each --group column alone.")
]
ReferenceGroup = Annotated[
    list[str] | None,
    Option(help="Compare each other group with this one: race=White. Once a column."),
]
MissingGroup = Annotated[
    str | None, Option(help="For a row without a group: error (the default) or skip.")
]
AcceptHollow = Annotated[
    bool, Option("--accept-hollow", help="Let useless sets pass, such as full or constant ones.")
]
Judge = Annotated[
    str | None,
    Option(help="Whose sets count where the two differ: file or predictor.", metavar="WHOSE"),
]
Probability = Annotated[
    str | None, Option(help="With two classes: the one column of scores.", metavar="COLUMN")
]
PositiveClass = Annotated[
    str | None, Option(help="The class whose probability that score is, if it is not 1 or yes.")
]
UnlabelledFile = Annotated[
    Path | None, Option(help="Further rows, with the same columns but no label.", metavar="FILE")
]
PositiveLabel = Annotated[
    list[str] | None, Option(help="A label whose gap counts. Repeatable; all labels by default.")
]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="Fixes every random choice.")]
Splits = Annotated[int, Option(help="How many random calibration and test splits to average.")]
Split = Annotated[
    str | None,
    Option(help="The shares that train and validate (0.2,0.1), or published for a paper's split."),
]
CalibrationSize = Annotated[
    float, Option(help="The share of held-out rows that calibrate, or from 1 up their number.")
]

Devices = Annotated[int, Option(help="Devices on each machine; several train on sampled batches.")]
Accelerator = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
NumNodes = Annotated[int, Option(help="How many machines train together.")]
Precision = Annotated[str, Option(help="Lightning's precision, such as bf16-mixed.")]
BatchSize = Annotated[int | None, Option(help="Train on sampled batches of this many nodes.")]
FanOut = Annotated[int, Option(help="Neighbours sampled for each node and hop; -1 for all.")]

Separator = Annotated[str | None, Option(help="The field separator, if it is not recognised.")]
Encoding = Annotated[str, Option(help="The text encoding, such as cp1252 or utf-16.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, . or , if it is ambiguous.")]
SkipRows = Annotated[int | None, Option(help="Lines above the header, if they are ambiguous.")]
Sheet = Annotated[str | None, Option(help="The sheet to read, if a workbook has several.")]
Missing = Annotated[
    list[str] | None,
    Option(help="Your word for a missing label or group, such as Unknown.", metavar="WORD"),
]
NotMissing = Annotated[
    list[str] | None,
    Option(help="A real label or group that looks like a missing one, such as NA.", metavar="WORD"),
]

Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Html = Annotated[
    Path | None, Option(help="Write a self-contained report page.", metavar="FILE", callback=_page)
]
AnyLabel = Annotated[
    str | None, Option(help="The column of true labels, if any rows have one.", metavar="COLUMN")
]
Title = Annotated[str | None, Option(help="The title of the --html page.")]
Owner = Annotated[str | None, Option(help="Who answers for the model, for the --html page.")]
Outcome = Annotated[
    list[str] | None,
    Option(help="The page's word for a decision: 1=approved. Repeatable.", metavar="CLASS=WORD"),
]


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """From a command's arguments, which have the names of its fields."""
    values = {field.name: given[field.name] for field in fields(ReadOptions)}
    return ReadOptions(**{name: value for name, value in values.items() if value is not None})


def heading(html: Path | None, outcome: list[str] | None, **texts: str | None) -> dict[str, Any]:
    """The arguments of ``write_page`` that only a page can use."""
    parts = [text.rpartition("=") for text in outcome or ()]
    require(all(key and word for key, _, word in parts), "--outcome takes CLASS=WORD: 1=approved")
    given = [name for name, value in {"outcome": outcome, **texts}.items() if value]
    require(html or not given, f"--{''.join(given[:1])} is for the page: add --html FILE")
    return {"outcomes": {key: word for key, _, word in parts}, **texts}


def limits(given: list[str] | None) -> float | dict[str, float] | None:
    """The value of ``--closeness``.

    >>> limits(["0.1"]), limits(["size_parity=0.5"])
    (0.1, {'size_parity': 0.5})
    """
    parts = [text.rpartition("=") for text in given or ()]
    try:
        values = {name.strip(): float(number) for name, _, number in parts}
    except ValueError as error:
        raise InputError(f"--closeness takes a number or METRIC=NUMBER ({error})") from error
    if len(values) < len(parts) or ("" in values and len(values) > 1):
        raise InputError("give --closeness once for all metrics, or as METRIC=NUMBER once for each")
    return values.get("", values or None)
