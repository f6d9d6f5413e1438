"""Real databases, each of which runs a query on a table that a test gives it."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import psycopg

_KINDS = {int: "BIGINT", float: "DOUBLE PRECISION", str: "TEXT", bool: "BOOLEAN"}


@dataclass
class Database:
    dialect: str
    connection: Any

    def run(self, sql, columns, kinds=None, quote=True):
        """The query's result by column, in the order of the input. ``kinds`` are SQL types."""
        columns = {"place": range(len(next(iter(columns.values())))), **columns}
        values = {name: np.array(own, object).tolist() for name, own in columns.items()}
        kinds = {name: _KINDS.get(type(own[0])) for name, own in values.items()} | (kinds or {})
        names = ['"{}"'.format(name.replace('"', '""')) if quote else name for name in values]
        header = ", ".join(f"{a} {kinds[b]}" for a, b in zip(names, values, strict=True))
        self.connection.execute("DROP TABLE IF EXISTS input")
        self.connection.execute(f"CREATE TABLE input ({header})")
        self._insert(list(values.values()))
        cursor = self.connection.execute(sql)
        names = [column[0] for column in cursor.description]
        rows = sorted(cursor.fetchall(), key=lambda row: row[names.index("place")])
        return dict(zip(names, zip(*rows, strict=True), strict=True))

    def _insert(self, columns):
        rows = zip(*columns, strict=True)
        if self.dialect == "sqlite":
            marks = ",".join("?" * len(columns))
            self.connection.executemany(f"INSERT INTO input VALUES ({marks})", rows)
        elif self.dialect == "duckdb":
            lists = ",".join(["unnest(?)"] * len(columns))
            self.connection.execute(f"INSERT INTO input SELECT {lists}", columns)
        else:
            with self.connection.cursor().copy("COPY input FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)


@contextmanager
def embedded():
    with (
        closing(sqlite3.connect(":memory:")) as lite,
        duckdb.connect(config={"threads": 1}) as duck,
    ):
        yield [Database("sqlite", lite), Database("duckdb", duck)]


@contextmanager
def postgres():
    """A server in a temporary folder, on a socket there. None if PostgreSQL is not installed."""
    debian = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    found = shutil.which("pg_ctl") or shutil.which("pg_ctl", path=debian)
    if not found or os.name != "posix":
        yield None
        return
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:

        def control(*arguments):
            command = [found, "--silent", "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        control("init", "-o", "-U tests -A trust -E UTF8 --locale C.UTF-8 --no-sync")
        control("start", "-l", "log", "-o", f"-F -h '' -k {folder} -p 5432 -c jit=off")
        try:
            address = {"host": folder, "port": 5432, "user": "tests", "dbname": "postgres"}
            with psycopg.connect(**address, autocommit=True, prepare_threshold=None) as connection:
                yield Database("postgres", connection)
        finally:
            control("stop", "-m", "immediate")
