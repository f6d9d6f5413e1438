"""What differs between databases, beyond the syntax that sqlglot translates."""

from dataclasses import dataclass

from faircover.core.errors import require

_NUMERAL = "'^[[:space:]]*[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{{1,3}})?[[:space:]]*$'"
_CAST_IF = "CASE WHEN {} THEN CAST({{0}} AS DOUBLE PRECISION) END"
_TRY_CAST = "TRY_CAST({0} AS DOUBLE PRECISION)"
_MATCHED = _CAST_IF.format(f"REGEXP_LIKE(CAST({{0}} AS TEXT), {_NUMERAL})")


@dataclass(frozen=True)
class Engine:
    """``text`` and ``number`` read the cell ``{0}``, whatever its column's type.

    ``text`` must compare letter by letter, and ``number`` must give null for a word, where a plain
    cast aborts the query or gives 0. Without it, the query tests the characters itself.
    """

    dialect: str | None
    number: str | None = _MATCHED
    text: str = "CAST({0} AS TEXT)"
    # What a name becomes when a table is created without quotes, where that matters.
    folds: str | None = None
    # Whether a literal has escapes such as \r, and what it must start with to hold any letter.
    escapes: bool = False
    literal_prefix: str = ""
    # Whether '1' takes the type of the column that it is compared with.
    coerces: bool = True
    # Whether a subquery's terms are pasted into every place that uses them.
    pastes: bool = False

    def translate(self, sql: str) -> str:
        if self.dialect is None:
            return sql
        import sqlglot

        level = sqlglot.ErrorLevel.RAISE
        return sqlglot.transpile(sql, write=self.dialect, pretty=True, unsupported_level=level)[0]


# Runs as it is in SQLite, DuckDB and PostgreSQL.
PLAIN = Engine(None, None, pastes=True)
_ENGINES = (
    Engine("bigquery", escapes=True, coerces=False),
    Engine("databricks", _TRY_CAST, escapes=True),
    Engine("duckdb", _TRY_CAST),
    Engine(
        "mysql",
        _CAST_IF.format(f"REGEXP_INSTR(CAST({{0}} AS TEXT), {_NUMERAL}) > 0"),
        # Its usual collations take é for e.
        "(CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin)",
        escapes=True,
        pastes=True,
    ),
    Engine("postgres", folds="lower", pastes=True),
    Engine("redshift", escapes=True),
    Engine("snowflake", folds="upper", escapes=True),
    Engine("spark", _TRY_CAST, escapes=True),
    # SQLite casts any text to a number, so the cast is compared with the cell itself.
    Engine("sqlite", _CAST_IF.format("CAST({0} AS DOUBLE PRECISION) = {0}"), pastes=True),
    Engine("trino", _TRY_CAST, coerces=False),
    Engine(
        "tsql",
        f"CASE WHEN CAST({{0}} AS TEXT) <> '' THEN {_TRY_CAST} END",
        "(CAST({0} AS NVARCHAR(4000)) COLLATE Latin1_General_100_BIN2)",
        literal_prefix="N",
    ),
)
DIALECTS = {engine.dialect: engine for engine in _ENGINES if engine.dialect}
_OTHER_NAMES = {"postgresql": "postgres", "mariadb": "mysql", "mssql": "tsql", "athena": "trino"}


def engine_for(dialect: str | None) -> Engine:
    if dialect is None:
        return PLAIN
    name = str(dialect).lower()
    name = _OTHER_NAMES.get(name, name)
    require(name in DIALECTS, f"the dialect must be one of {', '.join(DIALECTS)}, not {dialect!r}")
    return DIALECTS[name]
