"""Running totals in the database, by five-minute period. They outlive the records that they were made from."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Connection, Text, case, column, func, literal_column, select, text, union_all

from gateway.ledger import summaries
from gateway.ledger.record import Record
from gateway.ledger.tables import totals
from gateway.ledger.tally import Slice, Tally, entries, regrouped
from gateway.ledger.writing import quoted

PERIOD_SECONDS = 300
DAY_SECONDS = 86400
OTHER_TASKS = "other"


class Changes:
    """What is to be added to the totals."""

    def __init__(self) -> None:
        self._added: list[tuple[tuple[int, Slice], Tally]] = []

    def add(self, at: float, part: Slice, tally: Tally) -> None:
        self._added.append(((_period(at), part), tally))

    def count(self, record: Record) -> None:
        for part, tally in entries(record):
            self.add(record.at, part, tally)

    def withdraw(self, record: Record) -> None:
        """A record that changes is withdrawn as it was, and counted as it is."""
        for part, tally in entries(record):
            self.add(record.at, part, tally.negated())

    def store(self, connection: Connection) -> None:
        sums = regrouped(self._added)
        summaries.add(connection, [(at, *part, *map(float, astuple(tally))) for (at, part), tally in sums.items()])


def grouped(
    connection: Connection,
    by: Sequence[str],
    since: float,
    key: str | None,
    step: int | None = None,
    named_tasks: Collection[str] | None = None,
) -> list[tuple[tuple[Any, ...], Tally]]:
    """Sums for each value of these labels. With a key, of that key's requests alone.

    With a `step` in seconds, also for each period of that length, whose start comes before the labels.
    With `named_tasks`, all other tasks count as one.
    """
    # As text: SQLAlchemy takes longer to make an expression of each column than the database takes to add them up.
    amounts = [totals.c[name].name for name in summaries.amounts_by(by)]
    as_stored = [name for name in by if name != "task" or named_tasks is None]
    columns: list[Any] = [text(quoted(["at", *as_stored, *amounts]))]
    if named_tasks is not None:
        task = column("task", Text)
        columns.append(case((task.in_(["", *named_tasks]), task), else_=OTHER_TASKS).label("task"))
    parts = summaries.covering(by, _period(since), key, step)
    rows = union_all(*(select(*columns).select_from(table).where(*matches) for table, matches in parts)).subquery()
    starts = [f'"at" - "at" % {step:d}'] if step else []
    labels = [column(name, totals.c[name].type) for name in by]
    groups: list[ColumnElement[Any]] = [*map(literal_column, starts), *labels]
    query = select(*groups, *(literal_column(f"sum({name})") for name in amounts)).select_from(rows).group_by(*groups)
    return [(row[: len(groups)], Tally(*row[len(groups) :])) for row in connection.execute(query).all()]


def busiest_tasks(connection: Connection, starts: Iterable[float], count: int) -> list[str]:
    """By their attempts since each of these times, added up. So a recent attempt weighs more than an old one."""
    parts = [part for since in starts for part in summaries.covering(["task"], _period(since), None, None)]
    of = union_all(*(select(table.c.task, table.c.attempts).where(*matches) for table, matches in parts)).subquery().c
    ranked = select(of.task).where(of.task != "").group_by(of.task).order_by(func.sum(of.attempts).desc(), of.task)
    return list(connection.scalars(ranked.limit(count)))


def start_of(days: float | None) -> float:
    """When the last so many days began. None stands for all time."""
    return 0.0 if days is None else time.time() - days * DAY_SECONDS


def _period(at: float) -> int:
    return int(at // PERIOD_SECONDS * PERIOD_SECONDS)
