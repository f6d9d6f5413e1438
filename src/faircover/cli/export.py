"""``faircover export``."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from faircover.cli import options as o
from faircover.files.outputs import check_outputs


def export(
    predictor: Annotated[Path, Argument(help="A saved predictor.", show_default=False)],
    form: Annotated[Literal["sql"], Option("--format", help="What to write.")] = "sql",
    table: Annotated[str, Option(help="The table that the query reads.")] = "input",
    dialect: Annotated[
        str | None,
        Option(
            help="The database: bigquery, databricks, duckdb, mysql, postgres, redshift, "
            "snowflake, spark, sqlite, trino or tsql. SQLite and DuckDB need none."
        ),
    ] = None,
    group: o.Group = None,
    probability: o.Probability = None,
    prefix: o.Prefix = "p_",
    out: Annotated[Path | None, Option(help="A file for the query; else it is printed.")] = None,
) -> None:
    """Write a predictor as one SELECT that gives its sets and decisions.

    \b
    Example:
      faircover export predictor.json --dialect postgres --table loans --out decide.sql
    """
    check_outputs([out], [predictor])

    from faircover.predictor.conformal import ConformalPredictor
    from faircover.serving.sql import to_sql
    from faircover.storage.atomic import atomic_path

    loaded = ConformalPredictor.load(predictor)
    sql = to_sql(
        loaded, table=table, prefix=prefix, probability=probability, groups=group, dialect=dialect
    )
    if out is None:
        if hasattr(sys.stdout, "reconfigure"):  # a name must not be changed to suit the console
            sys.stdout.reconfigure(encoding="utf-8")
        print(sql)
        return
    with atomic_path(out) as scratch:
        scratch.write_text(f"{sql}\n", "utf-8")
