"""Person records of the American Community Survey: the Census files, or NIST's excerpts."""

import random
import zipfile
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from faircover.plugin_api import InputError, require
from faircover.plugins.datasets.shared.sources import Source, raw_folders

_EXCERPTS = Source(
    "ACS",
    "https://github.com/usnistgov/SDNist/raw/main/BenchmarkData/ACSDataExcerpts/national",
    ("national2018.csv", "national2019.csv"),
)
_CENSUS = "https://www2.census.gov/programs-surveys/acs/data/pums/2018/1-Year"
_LAYOUT = Path("2018", "1-Year")  # where folktables looks, below its root


def read_excerpts() -> pl.DataFrame:
    """The excerpts' adults with an income, without weights and the columns derived from income."""
    with _EXCERPTS.paths() as paths:
        people = pl.concat(
            pl.read_csv(path, null_values="N", infer_schema_length=None, glob=False)
            for path in paths
        )
        adults = people.filter(pl.col("AGEP") > 16, pl.col("PINCP") > 100, pl.col("PWGTP") >= 1)
        # INDP_CAT holds the industry in 19 values, where INDP has 269.
        return adults.drop("PINCP_DECILE", "POVPIP", "PWGTP", "WGTP", "INDP")


def read_states(states: Sequence[str], columns: Sequence[str]) -> pl.DataFrame:
    """The rows of folktables' ACSIncome task. ``states`` are postal codes, or ``all``."""
    try:
        from folktables import adult_filter, state_list
    except ImportError as error:
        raise InputError(
            "reading the Census files needs folktables: pip install 'faircover[acs]'. "
            "The option excerpt=true works without it"
        ) from error
    wanted = list(dict.fromkeys(state.upper() for state in states))
    wanted = state_list if wanted == ["ALL"] else wanted
    require(
        wanted and set(wanted) <= set(state_list),
        f"states must be postal codes, such as states=CA+TX, or all, not {'+'.join(states)!r}",
    )
    parts = (adult_filter(_read_state(state)) for state in wanted)
    return pl.concat(
        pl.DataFrame({c: part[c].to_numpy(float) for c in columns}, nan_to_null=True).cast(pl.Int64)
        for part in parts
    )


def _read_state(state: str) -> Any:
    from folktables.load_acs import initialize_and_download

    for root in raw_folders("ACS"):
        try:
            initialize_and_download(root / _LAYOUT, state, 2018, "1-Year", "person", download=False)
        except FileNotFoundError:
            continue
        return _read_unpacked(root, state)
    # folktables' own download has no time limit, and reports a failure only on standard output.
    source = Source("ACS", _CENSUS, (f"csv_p{state.lower()}.zip",))
    with (
        source.paths() as (path,),
        zipfile.ZipFile(path) as archive,
        TemporaryDirectory() as folder,
    ):
        tables = [name for name in archive.namelist() if name.endswith(".csv")]
        archive.extractall(folder / _LAYOUT, tables)
        return _read_unpacked(Path(folder), state)


def _read_unpacked(root: Path, state: str) -> Any:
    from folktables import ACSDataSource

    before = random.getstate()  # folktables reseeds the global generator
    try:
        return ACSDataSource("2018", "1-Year", "person", str(root)).get_data([state])
    finally:
        random.setstate(before)
