"""Statements that write many rows, in SQL that SQLite and PostgreSQL share. A row is a tuple, in its table's order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain

from sqlalchemy import Connection, Table

_ROWS_A_STATEMENT = 64


def insert_many(connection: Connection, table: Table, rows: Sequence[Sequence[object]], on_conflict: str = "") -> None:
    """Many rows a statement. A driver waits for the interpreter's lock after each one, and a busy loop has that."""
    mark, done = "?" if connection.dialect.paramstyle == "qmark" else "%s", 0
    while left := len(rows) - done:
        count = min(2 ** (left.bit_length() - 1), _ROWS_A_STATEMENT)  # few sizes, since each is kept prepared
        values = tuple(chain.from_iterable(rows[done : done + count]))
        connection.exec_driver_sql(_insertion(table, mark, count, on_conflict), values)
        done += count


def add_many(connection: Connection, table: Table, rows: Sequence[Sequence[object]]) -> None:
    """Add to a table of running totals. No two of the rows may have the same primary key."""
    insert_many(connection, table, rows, adding_up(table))


@cache
def adding_up(table: Table) -> str:
    """The end of an insertion that adds to a row which is there already."""
    amounts = [f'"{column.name}"' for column in table.c if not column.primary_key]
    additions = ", ".join(f"{name} = {table.name}.{name} + excluded.{name}" for name in amounts)
    return f"ON CONFLICT ({quoted(column.name for column in table.primary_key)}) DO UPDATE SET {additions}"


@cache
def insert_into(table: Table) -> str:
    return f"INSERT INTO {table.name} ({quoted(column.name for column in table.c)})"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


@cache
def _insertion(table: Table, mark: str, count: int, on_conflict: str) -> str:
    row = f"({', '.join([mark] * len(table.c))})"
    return f"{insert_into(table)} VALUES {', '.join([row] * count)} {on_conflict}"
