"""Writes a query for one kind of database, in which names stay text and no cell can abort it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from faircover.core.errors import require
from faircover.core.interfaces.formula import Term

_NUMERAL = "'^[[:space:]]*[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{{1,3}})?[[:space:]]*$'"
_CAST_IF = "CASE WHEN {} THEN CAST({{0}} AS DOUBLE PRECISION) END"
_TRY_CAST = "TRY_CAST({0} AS DOUBLE PRECISION)"
_MATCHED = _CAST_IF.format(f"REGEXP_LIKE(CAST({{0}} AS TEXT), {_NUMERAL})")
_WORKING = "faircover_"
_DIGITS = "'0123456789'"
_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r"}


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


class Query:
    """A chain of ``SELECT``s, each of which adds columns to the one before.

    ``columns`` are all those that it will read from ``table``.
    """

    def __init__(self, table: str, engine: Engine, columns: Sequence[str]) -> None:
        self.engine, self._columns = engine, columns
        self._steps: list[str] = []
        parts = re.findall(r'"[^"]+"|[^.]+', table)
        require(parts, "name the table that the query reads")
        self._source = ".".join(quoted(self._stored(part)) for part in parts)

    def select(self, columns: Mapping[str, str]) -> str:
        """The whole query. Its steps are not nested, since SQLite's parser has little depth."""
        steps = ",\n".join(self._steps)
        return _select(columns, f"(\nWITH {steps}\nSELECT * FROM {self._source}\n)")

    def keep(self, **terms: Term) -> list[Term]:
        """Put terms in working columns, so that they are written only once."""
        columns = {_WORKING + name: term.sql for name, term in terms.items()}
        step = quoted(f"{_WORKING}step{len(self._steps)}")
        self._steps.append(f"{step} AS (\n{_select(columns, self._source)}\n)")
        self._source = step
        return [Term(quoted(name)) for name in columns]

    def compute(self, name: str, terms: Sequence[Term]) -> list[Term]:
        """``keep`` for terms that must also be computed only once, as a window function ensures."""
        fence = {f"{name}_row": Term("ROW_NUMBER() OVER ()")} if self.engine.pastes else {}
        kept = self.keep(**{f"{name}{k}": term for k, term in enumerate(terms)}, **fence)
        return kept[: len(terms)]

    def read(self, name: str, expression: Callable[[str], str]) -> str:
        """``expression`` of a column of the table."""
        stored = self._stored(name)
        if self.engine.folds != "lower" or stored == name or name.startswith('"'):
            # With its table, or SQLite would take a column that is absent for a piece of text.
            return expression(f"t.{quoted(stored)}")
        if sum(self._stored(other) == stored for other in set(self._columns)) > 1:
            return expression(f"t.{quoted(name)}")
        # PostgreSQL has p_Low as p_low unless it was created in quotes. The inner query finds the
        # name that the table has, and the outer one supplies the other. With neither, a cast fails.
        exact, lower, absent = quoted(name), quoted(stored), self.literal(f"no column {name}")
        return (
            f"(SELECT (SELECT CASE WHEN CAST({exact} AS TEXT) = {absent} THEN {expression(lower)} "
            f"ELSE {expression(exact)} END FROM (SELECT t.*) AS own) FROM (SELECT {absent} AS "
            f"{exact}, CAST(CAST(FORMAT({absent}) AS INT) AS TEXT) AS {lower}) AS absent)"
        )

    def _stored(self, name: str) -> str:
        """The name under which the engine keeps a table or column that was created with it."""
        if self.engine.dialect and re.fullmatch(r'"[^"]+"', name):
            return name[1:-1]
        if not (self.engine.folds and re.fullmatch(r"[^\W\d][\w$]*", name)):
            return name
        letters = name.encode()
        return (letters.lower() if self.engine.folds == "lower" else letters.upper()).decode()

    def text(self, cell: str) -> str:
        return self.engine.text.format(cell)

    def number(self, cell: str) -> str:
        """Null for a cell that is no number. Some engines give NaN as it is."""
        if self.engine.number:
            return self.engine.number.format(cell)
        # With neither TRY_CAST nor patterns: the sign, digits, point and digits are peeled off.
        raw, cast = self.text(cell), f"CAST({cell} AS DOUBLE PRECISION)"
        bare = f"LTRIM({raw}, ' +-')"
        rest = f"LTRIM(LTRIM(LTRIM({bare}, {_DIGITS}), '.'), {_DIGITS})"
        exponent = f"LOWER(RTRIM({rest}, ' ' || {self.control(chr(13))}))"
        tests = (
            f"SUBSTR(LTRIM({bare}, '.'), 1, 1) BETWEEN '0' AND '9'",
            f"LENGTH(LTRIM({raw})) - LENGTH({bare}) < 2",
            f"REPLACE({raw}, '..', '') = {raw}",
            f"RTRIM({exponent}, {_DIGITS}) IN ('', 'e', 'e+', 'e-')",
            f"{exponent} NOT IN ('e', 'e+', 'e-')",
        )
        usual = f"TRIM({raw}, {_DIGITS}) = '.' AND {raw} <> '.'"
        return f"CASE WHEN {usual} THEN {cast} WHEN {' AND '.join(tests)} THEN {cast} END"

    def literal(self, value: str) -> str:
        return self.engine.literal_prefix + "'" + _writable(value).replace("'", "''") + "'"

    def control(self, character: str) -> str:
        """A tab or a line end, which as it is would not survive being saved and read as text."""
        if self.engine.dialect:
            return self.literal(character) if self.engine.escapes else f"CHR({ord(character)})"
        # SQLite has only CHAR, and the others only CHR. To SQLite this is the column e under an
        # alias, and to them a string with an escape.
        byte = f"CAST(x'{ord(character):02x}' AS TEXT)"
        return f"(SELECT e'{_ESCAPES[character]}' FROM (SELECT {byte} AS e) AS c)"


def _select(columns: Mapping[str, str], source: str) -> str:
    """The new columns come first, so that a name which the table has too means the new one."""
    added = "".join(f"\n  {sql} AS {quoted(name)}," for name, sql in columns.items())
    return f"SELECT{added}\n  t.*\nFROM {source} AS t"


def quoted(name: str) -> str:
    return '"' + _writable(name).replace('"', '""') + '"'


def _writable(name: str) -> str:
    require("\0" not in name, f"SQL cannot hold the name {name!r}")
    return name
