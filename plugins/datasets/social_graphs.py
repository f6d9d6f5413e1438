"""The social networks of Dai and Wang (2021): a table of users, and pairs of their ids."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl
from torch import Tensor

from faircover.plugin_api import require, undirected
from faircover.plugins.datasets.published_splits import fairgnn_split
from faircover.plugins.datasets.shared.sources import Source
from faircover.plugins.datasets.shared.tables import Attribute, SourceTable, TableDataset

_FAIRGNN = "https://raw.githubusercontent.com/EnyanDai/FairGNN/main/dataset"


def _read(folder: str, address: str, stem: str) -> tuple[pl.DataFrame, Tensor, list[str]]:
    source = Source(folder, f"{_FAIRGNN}/{address}", (f"{stem}.csv", f"{stem}_relationship.txt"))
    with source.paths() as (table_path, edges_path):
        table = pl.read_csv(table_path, infer_schema_length=None, glob=False)
        ids = table["user_id"].cast(pl.Int64)
        pairs = np.loadtxt(edges_path, np.int64, ndmin=2)  # too long for a float to hold
        ends = pl.Series(pairs.ravel()).replace_strict(ids, np.arange(len(ids)), default=None)
    require(
        not ends.has_nulls(),
        f"{edges_path} names users that {table_path} lacks; replace both from {source.address}/",
    )
    edge_index = undirected(ends[::2].to_numpy(), ends[1::2].to_numpy(), len(ids))
    return table.drop("user_id"), edge_index, ids.cast(pl.String).to_list()


@dataclass
class NBA(TableDataset):
    """Basketball players who follow each other on Twitter, and their salaries."""

    sensitive: tuple[str, ...] = ("country",)

    def read(self) -> SourceTable:
        table, edge_index, ids = _read("NBA", "NBA", "nba")
        return SourceTable(
            "nba",
            table.drop("SALARY"),
            table["SALARY"],
            ("low_salary", "high_salary"),
            {"country": Attribute("country", {0: "US", 1: "overseas"})},
            edge_index,
            ids,
            split=fairgnn_split(table["SALARY"], 100, test_rest=True),
        )


@dataclass
class Pokec(TableDataset):
    """Users of a Slovak social network (Takac and Zabovsky, 2012), and their field of work.

    ``binary`` joins every field but the first, as Dai and Wang do.
    """

    name: ClassVar[str]
    stem: ClassVar[str]

    sensitive: tuple[str, ...] = ("region",)
    binary: bool = False

    def read(self) -> SourceTable:
        table, edge_index, ids = _read("Pokec", "pokec", self.stem)
        field = table["I_am_working_in_field"].cast(pl.Int64)
        field = field.clip(upper_bound=1) if self.binary else field
        fields = field.filter(field >= 0).unique().sort()
        return SourceTable(
            self.name,
            table.drop(field.name),
            field.replace_strict(fields, np.arange(len(fields)), default=None),
            tuple(fields.cast(pl.String)),
            {
                column: Attribute(column, {0: f"{column} 0", 1: f"{column} 1"})
                for column in ("region", "gender")
            },
            edge_index,
            ids,
            split=fairgnn_split(field, 500),
        )


class PokecZ(Pokec):
    """The sample Pokec-z."""

    name = "pokec_z"
    stem = "region_job"


class PokecN(Pokec):
    """The sample Pokec-n."""

    name = "pokec_n"
    stem = "region_job_2"
