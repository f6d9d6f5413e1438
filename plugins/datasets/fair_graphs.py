"""The graphs of the fair-GNN literature, with their splits as the authors' code draws them.

German, Bail and Credit link the similar rows of a table (Agarwal, Lakkaraju and Zitnik, 2021). NBA
and Pokec are social networks (Dai and Wang, 2021).
"""

import random
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from faircover.core.interfaces.dataset import GivenSplit
from faircover.plugin_api import require
from faircover.plugins.datasets.shared.edges import undirected
from faircover.plugins.datasets.shared.sources import Source
from faircover.plugins.datasets.shared.tables import Attribute, SourceTable, TableDataset

_NIFTY = "https://raw.githubusercontent.com/chirag126/nifty/main/dataset"
_PYGDEBIAS = "https://raw.githubusercontent.com/PyGDebias-Team/data/main/2023-7-26"
_FAIRGNN = "https://raw.githubusercontent.com/EnyanDai/FairGNN/main/dataset"
_PUBLISHED_SEED = 20


def _read_similar(name: str, repository: str) -> tuple[pl.DataFrame, Tensor]:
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
        table, edge_index = _read_similar("german", _NIFTY)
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
        table, edge_index = _read_similar("bail", _NIFTY)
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
        table, edge_index = _read_similar("credit", _PYGDEBIAS)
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


def _read_social(folder: str, address: str, stem: str) -> tuple[pl.DataFrame, Tensor, list[str]]:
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
        table, edge_index, ids = _read_social("NBA", "NBA", "nba")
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
        table, edge_index, ids = _read_social("Pokec", "pokec", self.stem)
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


def nifty_split(labels: pl.Series, training_nodes: int) -> GivenSplit:
    """Of each of two classes: equally many train, a quarter validates and a quarter tests."""
    generator = random.Random(_PUBLISHED_SEED)
    classes = [_shuffled(labels.cast(pl.Int64) == label, generator) for label in (0, 1)]
    parts = zip(*(_cut(nodes, training_nodes // 2) for nodes in classes), strict=True)
    train, validation, test = (_mask(np.concatenate(part), len(labels)) for part in parts)
    source = (
        "that of Agarwal, Lakkaraju and Zitnik (2021), which trains on equally many nodes of each "
        "class"
    )
    return GivenSplit("published", source, train, validation, test)


def fairgnn_split(labels: pl.Series, training_nodes: int, test_rest: bool = False) -> GivenSplit:
    """A few labelled nodes train, a quarter validates and a quarter tests.

    With ``test_rest`` Dai and Wang both validate and test on all that do not train. A model that
    was chosen on the pool has no promise there, so the validating quarter stays out of it.
    """
    nodes = _shuffled(labels >= 0, random.Random(_PUBLISHED_SEED))
    train, validation, test = (_mask(part, len(labels)) for part in _cut(nodes, training_nodes))
    source = "that of Dai and Wang (2021)"
    if test_rest:
        test = _mask(nodes, len(labels)) & ~train & ~validation
        source += ", except that they validate on the test nodes, and here the two are kept apart"
    return GivenSplit("published", source, train, validation, test)


def _shuffled(chosen: pl.Series, generator: random.Random) -> NDArray[np.int64]:
    nodes = chosen.fill_null(False).arg_true().to_list()
    generator.shuffle(nodes)
    return np.array(nodes, np.int64)


def _cut(nodes: NDArray[np.int64], training_nodes: int) -> list[NDArray[np.int64]]:
    first_half, validation, test = np.split(nodes, [len(nodes) // 2, 3 * len(nodes) // 4])
    return [first_half[:training_nodes], validation, test]


def _mask(nodes: NDArray[np.int64], count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.bool).index_fill(0, torch.from_numpy(nodes), True)
