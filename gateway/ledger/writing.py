"""Statements that write many rows, in SQL that SQLite and PostgreSQL share. A row is a tuple, in its table's order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any, cast

from sqlalchemy import Connection, Table
from sqlalchemy.engine.interfaces import DBAPICursor

_ROWS_A_STATEMENT = 64


def execute(connection: Connection, sql: str, values: Sequence[object] = ()) -> DBAPICursor:
    """Straight on the driver: all the while that SQLAlchemy works, requests wait for the interpreter's lock.

    Values are marked in the database's own way. psycopg's usual cursor spends some microseconds on each `%s`.
    """
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        return cast(DBAPICursor, driver.execute(sql, values))
    from psycopg import RawCursor

    return cast(DBAPICursor, RawCursor(driver).execute(sql, values))


def insert_many(connection: Connection, table: Table, rows: Sequence[Sequence[object]], on_conflict: str = "") -> int:
    """Many rows a statement, since a driver waits for that lock after each one. Returns how many were written."""
    done = written = 0
    while left := len(rows) - done:
        count = min(2 ** (left.bit_length() - 1), _ROWS_A_STATEMENT)  # few sizes, since each is kept prepared
        values = tuple(chain.from_iterable(rows[done : done + count]))
        written += execute(connection, _insertion(connection.dialect.name, table, count, on_conflict), values).rowcount
        done += count
    return written


def add_many(connection: Connection, table: Table, rows: Sequence[Sequence[object]]) -> None:
    """Add to a table of running totals. No two of the rows may have the same primary key."""
    insert_many(connection, table, rows, adding_up(table))


@cache
def adding_up(table: Table, amounts: tuple[str, ...] | None = None) -> str:
    """The end of an insertion that adds to a row which is there already: to these amounts, or else to all."""
    columns = [table.c[name] for name in amounts] if amounts else [each for each in table.c if not each.primary_key]
    additions = ", ".join(f'"{each.name}" = {table.name}."{each.name}" + excluded."{each.name}"' for each in columns)
    return f"ON CONFLICT ({quoted(column.name for column in table.primary_key)}) DO UPDATE SET {additions}"


def into(table: Table) -> str:
    return f"INTO {table.name} ({quoted(_given_columns(table))})"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _given_columns(table: Table) -> list[str]:
    """All but one that the database numbers by itself."""
    return [column.name for column in table.c if column is not table.autoincrement_column]


@cache
def _insertion(dialect: str, table: Table, count: int, on_conflict: str) -> str:
    width = len(_given_columns(table))
    marks = ["?" if dialect == "sqlite" else f"${number + 1}" for number in range(count * width)]
    rows = ", ".join(f"({', '.join(marks[start : start + width])})" for start in range(0, len(marks), width))
    # A failure undoes the whole transaction, so SQLite need not keep a file by which to undo the one statement.
    verb = "INSERT OR ROLLBACK" if dialect == "sqlite" else "INSERT"
    return f"{verb} {into(table)} VALUES {rows} {on_conflict}"
