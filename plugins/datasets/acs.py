"""Income and education in the American Community Survey (ACS)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from faircover.plugin_api import require
from faircover.plugins.datasets.acs_files import read_excerpts, read_states
from faircover.plugins.datasets.shared.tables import Attribute, SourceTable, TableDataset

_RACES = {
    1: "White",
    2: "Black",
    3: "American Indian",
    4: "Alaska Native",
    5: "American Indian or Alaska Native",
    6: "Asian",
    7: "Pacific Islander",
    8: "Some other race",
    9: "Two or more races",
}
_COARSE_RACES = {code: name if code in (1, 2, 6) else "Other" for code, name in _RACES.items()}

_QUARTILES = ("q1", "q2", "q3", "q4")
_EDUCATION = ("no_diploma", "high_school", "ged", "some_college", "bachelor", "graduate")
# The last code of each level but the highest.
_LEVEL_ENDS = {"SCHL": (15, 16, 17, 20, 21), "EDU": (4, 5, 6, 8, 9)}

# The features of folktables' income task, and of its travel-time task with the time for SCHL.
_INCOME_TASK = ("AGEP", "COW", "SCHL", "MAR", "OCCP", "POBP", "RELP", "WKHP", "SEX", "RAC1P")
_TRAVEL_TASK = (
    *("AGEP", "JWMNP", "MAR", "SEX", "DIS", "ESP", "MIG", "RELP", "RAC1P", "PUMA", "ST", "CIT"),
    *("OCCP", "JWTR", "POWPUMA", "POVPIP"),
)

_CATEGORIES = (
    *("SEX", "RAC1P", "COW", "MAR", "OCCP", "POBP", "RELP"),
    *("PUMA", "MSP", "HISP", "HOUSING_TYPE", "OWN_RENT", "INDP_CAT"),
    *("DIS", "ESP", "MIG", "ST", "CIT", "JWTR", "POWPUMA"),
    *("DVET", "DREM", "DPHY", "DEYE", "DEAR"),
)


@dataclass
class Survey(TableDataset):
    """People over 16 with an income over $100.

    ``excerpt`` reads NIST's small national excerpts in place of the Census files of ``states``.
    ``coarse_race`` joins six of the nine race codes, some of them tiny, as "Other".
    ``definition="vadlamani"`` takes the labels and features of Vadlamani et al. (2025).
    """

    sensitive: tuple[str, ...] = ("race",)
    excerpt: bool = False
    coarse_race: bool = True
    states: tuple[str, ...] = ("CA",)
    definition: Literal["faircover", "vadlamani"] = "faircover"

    def __post_init__(self) -> None:
        require(
            not (self.excerpt and self._theirs),
            "definition=vadlamani needs the Census files, whose columns the excerpts lack",
        )

    @property
    def _theirs(self) -> bool:
        return self.definition == "vadlamani"

    def _people(self, *columns: str) -> pl.DataFrame:
        return read_excerpts() if self.excerpt else read_states(self.states, columns)

    def _rows(
        self, name: str, table: pl.DataFrame, labels: pl.Series, classes: tuple[str, ...], note: str
    ) -> SourceTable:
        categories = [column for column in _CATEGORIES if column in table.columns]
        states = ", ".join(self.states).upper().replace("ALL", "all states")
        origin = (
            "NIST's excerpts of the 2018 and 2019 surveys: not comparable with folktables' tasks."
            if self.excerpt
            else f"The 2018 one-year survey of {states}."
        )
        return SourceTable(
            f"{name} (excerpt)" if self.excerpt else name,
            table.with_columns(pl.col(categories).cast(pl.String)),
            labels,
            classes,
            {
                "race": Attribute("RAC1P", _COARSE_RACES if self.coarse_race else _RACES),
                "sex": Attribute("SEX", {1: "Male", 2: "Female"}),
            },
            notes=(origin, note),
        )


class ACSIncome(Survey):
    """The quartile of a person's income."""

    def read(self) -> SourceTable:
        if self._theirs:
            return self._within_states()
        people = self._people(*_INCOME_TASK, "PINCP")
        income = people["PINCP"].to_numpy()
        cuts = np.quantile(income, [0.25, 0.5, 0.75])
        labels = pl.Series(np.searchsorted(cuts, income))
        note = f"The quartiles of income end at {', '.join(f'${cut:,.0f}' for cut in cuts)}."
        return self._rows("acs_income", people.drop("PINCP"), labels, _QUARTILES, note)

    def _within_states(self) -> SourceTable:
        people, income = self._people(*_INCOME_TASK, "PINCP", "ST"), pl.col("PINCP")
        reached = (income >= income.quantile(q, "linear").over("ST") for q in (0.25, 0.5, 0.75))
        labels = people.select(pl.sum_horizontal(reached)).to_series()
        note = "Income is cut at each state's own quartiles, and a cut belongs to the upper class."
        return self._rows("acs_income", people.drop("PINCP", "ST"), labels, _QUARTILES, note)


class ACSEducation(Survey):
    """A person's education, in six levels."""

    def read(self) -> SourceTable:
        column = "EDU" if self.excerpt else "SCHL"
        read = (*_TRAVEL_TASK, "SCHL") if self._theirs else (*_INCOME_TASK, "PINCP")
        people = self._people(*read).drop_nulls(column)
        labels = pl.Series(np.searchsorted(_LEVEL_ENDS[column], people[column].to_numpy()))
        note = f"The label is {column}, in six levels."
        return self._rows("acs_education", people.drop(column), labels, _EDUCATION, note)
