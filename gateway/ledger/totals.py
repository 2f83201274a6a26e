"""Running totals in the database, by five-minute period. They outlive the records that they were made from."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import Connection, func, literal, select, union_all

from gateway.ledger import summaries
from gateway.ledger.record import Record
from gateway.ledger.tally import Slice, Tally, entries, regrouped

PERIOD_SECONDS = 300
DAY_SECONDS = 86400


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
    connection: Connection, by: Sequence[str], since: float, key: str | None, step: int | None = None
) -> list[tuple[tuple[Any, ...], Tally]]:
    """Sums for each value of these labels. With a key, of that key's requests alone.

    With a `step` in seconds, also for each period of that length, whose start comes before the labels.
    """
    amounts = summaries.amounts_by(by)
    of = union_all(
        *(
            select(*(table.c[name].label(name) for name in ("at", *by, *amounts))).where(*matches)
            for table, matches in summaries.covering(by, _period(since), key, step)
        )
    ).subquery()
    # Written into the SQL: PostgreSQL would not see one expression in two bound copies of it.
    starts = [of.c.at - of.c.at % literal(step, literal_execute=True)] if step else []
    groups = [*starts, *(of.c[name] for name in by)]
    query = select(*groups, *(func.sum(of.c[name]) for name in amounts)).group_by(*groups)
    return [(row[: len(groups)], Tally(*row[len(groups) :])) for row in connection.execute(query).all()]


def start_of(days: float | None) -> float:
    """When the last so many days began. None stands for all time."""
    return 0.0 if days is None else time.time() - days * DAY_SECONDS


def _period(at: float) -> int:
    return int(at // PERIOD_SECONDS * PERIOD_SECONDS)
