"""Running totals in the database, by five-minute period. They outlive the records that they were made from."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, func, literal, select, union_all

from gateway.ledger import summaries
from gateway.ledger.record import Record
from gateway.ledger.tables import totals
from gateway.ledger.tally import Slice, Tally, entries, regrouped
from gateway.ledger.writing import add_many

PERIOD_SECONDS = 300
DAY_SECONDS = 86400


class Changes:
    """What is to be added to the totals."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, Slice], Tally] = {}

    def add(self, dated: Iterable[tuple[float, Slice, Tally]]) -> None:
        for place, tally in regrouped(((_period(at), part), tally) for at, part, tally in dated).items():
            self._sums[place] = self._sums[place].plus(tally) if place in self._sums else tally

    def count(self, added: Iterable[Record], withdrawn: Iterable[Record] = ()) -> None:
        """A record that changes is withdrawn as it was, and added as it is."""
        self.add((record.at, part, tally) for record in added for part, tally in entries(record))
        self.add((record.at, part, tally.negated()) for record in withdrawn for part, tally in entries(record))

    def store(self, connection: Connection) -> None:
        rows = [(at, *part, *map(float, tally)) for (at, part), tally in self._sums.items()]
        add_many(connection, totals, rows)
        summaries.add(connection, rows)


def grouped(
    connection: Connection, by: Sequence[str], since: float, key: str | None, step: int | None = None
) -> list[tuple[tuple[Any, ...], Tally]]:
    """Sums for each value of these labels. With a key, of that key's requests alone.

    With a `step` in seconds, also for each period of that length, whose start comes before the labels.
    """
    of = union_all(
        *(
            select(*(table.c[name].label(name) for name in ("at", *by, *Tally._fields))).where(*matches)
            for table, matches in summaries.covering(by, _period(since), key, step)
        )
    ).subquery()
    # Written into the SQL: PostgreSQL would not see one expression in two bound copies of it.
    starts = [of.c.at - of.c.at % literal(step, literal_execute=True)] if step else []
    groups = [*starts, *(of.c[name] for name in by)]
    query = select(*groups, *(func.sum(of.c[name]) for name in Tally._fields)).group_by(*groups)
    return [(row[: len(groups)], Tally._make(row[len(groups) :])) for row in connection.execute(query).all()]


def start_of(days: float | None) -> float:
    """When the last so many days began. None stands for all time."""
    return 0.0 if days is None else time.time() - days * DAY_SECONDS


def _period(at: float) -> int:
    return int(at // PERIOD_SECONDS * PERIOD_SECONDS)
