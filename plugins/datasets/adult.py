"""The Adult table of Becker and Kohavi (1996)."""

import csv
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from faircover.plugins.datasets.shared.sources import Source
from faircover.plugins.datasets.shared.tables import Attribute, SourceTable, TableDataset

_SOURCE = Source(
    "Adult",
    "https://archive.ics.uci.edu/ml/machine-learning-databases/adult",
    ("adult.data", "adult.test"),
)
_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week"),
    *("native_country", "income"),
)
_NUMBERS = ("age", "education_num", "capital_gain", "capital_loss", "hours_per_week")


@dataclass
class Adult(TableDataset):
    """Who earned over $50,000, from the US census of 1994."""

    sensitive: tuple[str, ...] = ("sex",)

    def read(self) -> SourceTable:
        with _SOURCE.paths() as paths:
            table = pl.concat(map(_read_part, paths)).cast(dict.fromkeys(_NUMBERS, pl.Int64))
        return SourceTable(
            "adult",
            table.drop("income", "fnlwgt"),  # a sampling weight says nothing about the person
            table["income"].str.starts_with(">"),  # adult.test ends its labels with a full stop
            ("<=50K", ">50K"),
            {"sex": Attribute("sex"), "race": Attribute("race")},
        )


def _read_part(path: Path) -> pl.DataFrame:
    with path.open(encoding="utf-8", newline="") as lines:
        # adult.test opens with a comment, and both files end with an empty line.
        rows = [row for row in csv.reader(lines, skipinitialspace=True) if len(row) > 1]
    table = pl.DataFrame(rows, dict.fromkeys(_COLUMNS, pl.String), orient="row")
    return table.select(pl.all().replace("?", None))
