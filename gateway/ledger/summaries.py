"""The totals again, over longer periods and by fewer labels, so that a report reads few rows however large the ledger.

Every change to the totals is also kept in `unsummarized`, until there is enough to be worth adding to each summary.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select

from gateway.ledger.tables import summaries, totals, unsummarized
from gateway.ledger.tally import Slice, Tally
from gateway.ledger.writing import add_many, adding_up, insert_into, quoted

MAX_UNSUMMARIZED_ROWS = 500
"""Adding these takes some tens of milliseconds, in which other writes wait."""
_HOURS, _DAY, _WEEKS = 4 * 3600, 86400, 16 * 86400


class Summary(NamedTuple):
    name: str
    labels: tuple[str, ...]
    """Those that it keeps apart, beside the backend and whether that is local."""
    periods: tuple[int, ...]
    """Their lengths in seconds. Each is a multiple of the one before."""
    is_by_owner: bool = False
    """It is read for one key at a time."""

    def keeps(self, labels: Collection[str]) -> bool:
        return {*labels} <= {"backend", "local", *self.labels}


# The smallest come first. These are part of the stored format.
SUMMARIES = (
    Summary("route", ("route", "shape", "miss_cause"), (_HOURS, _DAY, _WEEKS)),
    Summary("task", ("task",), (_HOURS, _DAY, _WEEKS)),
    Summary("key", ("key",), (_HOURS, _DAY, _WEEKS)),
    Summary("work", ("route", "shape", "task", "miss_cause"), (_DAY, _WEEKS)),
    Summary("own", Slice._fields, (_DAY, _WEEKS), is_by_owner=True),
)


def add(connection: Connection, changes: Sequence[Sequence[object]]) -> None:
    """Take in rows that have been added to the totals."""
    add_many(connection, unsummarized, changes)
    if connection.execute(select(func.count()).select_from(unsummarized)).scalar_one() > MAX_UNSUMMARIZED_ROWS:
        catch_up(connection)


def catch_up(connection: Connection) -> None:
    summarize(connection, unsummarized)
    connection.execute(unsummarized.delete())


def summarize(connection: Connection, source: Table) -> None:
    for summary in SUMMARIES:
        for seconds in summary.periods:
            connection.exec_driver_sql(_addition(source, summary, seconds))


def drop_empty(connection: Connection, at: int) -> None:
    """Of the rows about this day, those whose requests have all been moved to others."""
    catch_up(connection)
    of = summaries.c
    is_empty = of.requests == 0, of.attempts == 0
    connection.execute(summaries.delete().where(of.at.between(at - at % _WEEKS, at + _DAY), *is_empty))


def covering(
    labels: Collection[str], start: int, key: str | None, step: int | None
) -> Iterator[tuple[Table, list[ColumnElement[Any]]]]:
    """Rows that together count everything from `start` once: short periods until a longer one begins, and so on.

    With a `step`, no row spans two steps.
    """
    summary = next(each for each in SUMMARIES if each.keeps(labels) and each.is_by_owner == (key is not None))
    periods = [seconds for seconds in summary.periods if step is None or step % seconds == 0]
    starts = [start + -start % seconds for seconds in periods]

    def between(table: Table, first: int, ends: list[int]) -> list[ColumnElement[Any]]:
        return [table.c.at >= first, *(table.c.at < end for end in ends[:1])]

    def owned(table: Table) -> list[ColumnElement[Any]]:
        return [] if key is None else [table.c.key == key]

    yield totals, between(totals, start, starts) + owned(totals)
    if periods:
        yield unsummarized, [unsummarized.c.at >= starts[0], *owned(unsummarized)]
    for position, seconds in enumerate(periods):
        which = [summaries.c.summary == summary.name, summaries.c.seconds == seconds, summaries.c.owner == (key or "")]
        yield summaries, which + between(summaries, starts[position], starts[position + 1 :])


@cache
def _addition(source: Table, summary: Summary, seconds: int) -> str:
    start, owner = f'"at" / {seconds} * {seconds}', '"key"' if summary.is_by_owner else "''"
    labels = ", ".join(f'"{name}"' if summary.keeps([name]) else "''" for name in Slice._fields)
    sums = ", ".join(f"sum({source.c[name].name})" for name in Tally._fields)
    groups = quoted(name for name in Slice._fields if summary.keeps([name]))
    return (
        f"{insert_into(summaries)} SELECT '{summary.name}', {seconds}, {owner}, {start}, {labels}, {sums}"
        f" FROM {source.name} GROUP BY {start}, {groups} {adding_up(summaries)}"
    )
