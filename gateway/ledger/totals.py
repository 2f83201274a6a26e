"""Running totals in the database, by five-minute period. They outlive the records that they were made from."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from gateway.ledger.database import add_or_insert
from gateway.ledger.record import Record
from gateway.ledger.tables import totals
from gateway.ledger.tally import Slice, Tally, add_up, entries

PERIOD_SECONDS = 300
DAY_SECONDS = 86400


def count(connection: Connection, added: Iterable[Record], withdrawn: Iterable[Record] = ()) -> None:
    """A record that changes is withdrawn as it was, and added as it is."""
    periods: defaultdict[int, dict[Slice, Tally]] = defaultdict(dict)
    for record in added:
        add_up(periods[_period(record.at)], entries(record))
    for record in withdrawn:
        add_up(periods[_period(record.at)], ((part, tally.negated()) for part, tally in entries(record)))
    for at, sums in periods.items():
        for part, tally in sums.items():
            amounts = {name: float(amount) for name, amount in tally._asdict().items()}
            add_or_insert(connection, totals, {"at": at, **part._asdict()}, amounts)


def grouped(
    connection: Connection, by: Sequence[ColumnElement[Any]], since: float, key: str | None
) -> list[tuple[tuple[Any, ...], Tally]]:
    """Sums for each value of these columns. With a key, of that key's requests alone."""
    sums = [func.coalesce(func.sum(totals.c[name]), 0.0) for name in Tally._fields]
    query = select(*by, *sums).where(totals.c.at >= _period(since)).group_by(*by)
    rows = connection.execute(query if key is None else query.where(totals.c.key == key))
    return [(tuple(row[: len(by)]), Tally._make(row[len(by) :])) for row in rows]


def start_of(days: float | None) -> float:
    """When the last so many days began. None stands for all time."""
    return 0.0 if days is None else time.time() - days * DAY_SECONDS


def _period(at: float) -> int:
    return int(at // PERIOD_SECONDS * PERIOD_SECONDS)
