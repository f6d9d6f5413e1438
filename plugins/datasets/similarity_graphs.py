"""Tables whose similar rows are linked, after Agarwal, Lakkaraju and Zitnik (2021)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from torch import Tensor

from faircover.plugin_api import require, undirected
from faircover.plugins.datasets.published_splits import nifty_split
from faircover.plugins.datasets.shared.sources import Source
from faircover.plugins.datasets.shared.tables import Attribute, SourceTable, TableDataset

_NIFTY = "https://raw.githubusercontent.com/chirag126/nifty/main/dataset"
_PYGDEBIAS = "https://raw.githubusercontent.com/PyGDebias-Team/data/main/2023-7-26"


def _read(name: str, repository: str) -> tuple[pl.DataFrame, Tensor]:
    source = Source(name.title(), f"{repository}/{name}", (f"{name}.csv", f"{name}_edges.txt"))
    with source.paths() as (table_path, edges_path):
        table = pl.read_csv(table_path, infer_schema_length=None, glob=False)
        pairs = np.loadtxt(edges_path, ndmin=2)  # row numbers, written as floats
    require(
        pairs.min() >= 0 and pairs.max() < len(table),
        f"{edges_path} names rows that {table_path} lacks; replace both from {source.address}/",
    )
    return table, undirected(pairs[:, 0], pairs[:, 1], len(table))


@dataclass
class German(TableDataset):
    """Good and bad credit risks at a German bank (Hofmann, 1994)."""

    sensitive: tuple[str, ...] = ("sex",)

    def read(self) -> SourceTable:
        table, edge_index = _read("german", _NIFTY)
        return SourceTable(
            "german",
            table.drop("GoodCustomer", "OtherLoansAtStore", "PurposeOfLoan"),
            table["GoodCustomer"] > 0,
            ("bad", "good"),
            {"sex": Attribute("Gender")},
            edge_index,
            split=nifty_split(table["GoodCustomer"] > 0, 100),
        )


@dataclass
class Bail(TableDataset):
    """Return to prison in North Carolina (Schmidt and Witte).

    ``keep_time`` keeps ``TIME``, which gives the label away, as the published results do.
    """

    sensitive: tuple[str, ...] = ("race",)
    keep_time: bool = False

    def read(self) -> SourceTable:
        table, edge_index = _read("bail", _NIFTY)
        use = (
            ", and is kept as a feature: the accuracy says nothing of real predictions"
            if self.keep_time
            else " and is not a feature. The published edges were made with it, so they still "
            "leak some of it"
        )
        return SourceTable(
            "bail",
            table.drop(["RECID"] if self.keep_time else ["RECID", "TIME"]),
            table["RECID"],
            ("no_recidivism", "recidivism"),
            {
                "race": Attribute("WHITE", {0: "Not white", 1: "White"}),
                "sex": Attribute("MALE", {0: "Female", 1: "Male"}),
            },
            edge_index,
            notes=(f"TIME, the time until the return to prison, gives the label away{use}.",),
            split=nifty_split(table["RECID"], 100),
        )


@dataclass
class Credit(TableDataset):
    """Credit-card holders in Taiwan (Yeh and Lien, 2009): who defaults, or their education."""

    sensitive: tuple[str, ...] = ("age",)
    label: Literal["default", "education"] = "default"

    def read(self) -> SourceTable:
        table, edge_index = _read("credit", _PYGDEBIAS)
        column, classes = {
            "default": ("NoDefaultNextMonth", ("default", "no_default")),
            "education": ("EducationLevel", ("0", "1", "2", "3")),
        }[self.label]
        leak = "The published edges were made with EducationLevel, so they leak some of the label."
        return SourceTable(
            "credit",
            table.drop(column, "Single"),
            table[column],
            classes,
            {"age": Attribute("Age", {0: "25 or over", 1: "under 25"})},
            edge_index,
            notes=(leak,) if self.label == "education" else (),
            split=nifty_split(table[column], 6000) if self.label == "default" else None,
        )
