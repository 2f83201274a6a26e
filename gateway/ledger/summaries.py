"""The totals again, over longer periods and by fewer labels, so that a report reads few rows however large the ledger.

A change waits in `unsummarized`, until there is enough to be worth adding to the totals and to each summary.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table

from gateway.ledger.tables import summaries, totals, unsummarized
from gateway.ledger.tally import AMOUNTS, COMMON_AMOUNTS, Slice
from gateway.ledger.writing import add_many, adding_up, execute, into, quoted

MAX_UNSUMMARIZED_ROWS = 1000
"""Adding these takes about a tenth of a second, in which other writes wait."""
_HALF_HOUR, _HOURS, _DAY, _WEEKS = 1800, 4 * 3600, 86400, 16 * 86400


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
    Summary("route", ("route", "shape", "miss_cause"), (_HALF_HOUR, _DAY, _WEEKS)),
    Summary("task", ("task",), (_HALF_HOUR, _DAY, _WEEKS)),
    Summary("key", ("key",), (_HALF_HOUR, _DAY, _WEEKS)),
    Summary("work", ("route", "shape", "task", "miss_cause"), (_HOURS, _WEEKS)),
    Summary("own", Slice._fields, (_HOURS, _WEEKS), is_by_owner=True),
)


def amounts_by(labels: Collection[str]) -> tuple[str, ...]:
    """Agreement and deferral are told only by route. Elsewhere they stay zero, which halves the work."""
    return AMOUNTS if "route" in labels else COMMON_AMOUNTS


def add(connection: Connection, changes: Sequence[Sequence[object]]) -> None:
    add_many(connection, unsummarized, changes)
    [(waiting,)] = execute(connection, f"SELECT count(*) FROM {unsummarized.name}").fetchall()
    if waiting > MAX_UNSUMMARIZED_ROWS:
        catch_up(connection)


def catch_up(connection: Connection) -> None:
    changes = f"SELECT * FROM {unsummarized.name} WHERE true"  # without a WHERE, SQLite takes the ON for a join's
    execute(connection, f"INSERT {into(totals)} {changes} {adding_up(totals)}")
    summarize(connection, unsummarized)
    execute(connection, f"DELETE FROM {unsummarized.name}")


def summarize(connection: Connection, source: Table) -> None:
    for summary in SUMMARIES:
        execute(connection, _addition(source, summary))


def drop_empty(connection: Connection, day: int) -> None:
    """Of the rows about this day, those whose requests have all been moved to others."""
    catch_up(connection)
    for table, first in ((totals, day), (summaries, day - day % _WEEKS)):
        is_empty = table.c.requests == 0, table.c.attempts == 0
        connection.execute(table.delete().where(table.c.at >= first, table.c.at < day + _DAY, *is_empty))


def covering(
    labels: Collection[str], start: int, key: str | None, step: int | None
) -> Iterator[tuple[Table, list[ColumnElement[Any]]]]:
    """Rows that together count everything from `start` once: short periods until a longer one begins, and so on.

    With a `step`, no row spans two steps.
    """
    needed = labels if key is None else [*labels, "key"]
    summary = next(each for each in SUMMARIES if each.keeps(needed) and (key is not None or not each.is_by_owner))
    periods = [seconds for seconds in summary.periods if step is None or step % seconds == 0]
    starts = [start + -start % seconds for seconds in periods]

    def between(table: Table, first: int, ends: list[int]) -> list[ColumnElement[Any]]:
        owned = [] if key is None else [table.c.key == key]
        return [table.c.at >= first, *(table.c.at < end for end in ends[:1]), *owned]

    yield unsummarized, between(unsummarized, start, [])
    yield totals, between(totals, start, starts)
    of, owner = summaries.c, key if summary.is_by_owner else ""
    for position, seconds in enumerate(periods):
        which = [of.summary == summary.name, of.seconds == seconds, of.owner == owner]
        yield summaries, which + between(summaries, starts[position], starts[position + 1 :])


@cache
def _addition(source: Table, summary: Summary) -> str:
    """The source is read once, for the shortest period. The few rows that come of it are added up for each period."""
    amounts, groups = amounts_by(summary.labels), quoted(name for name in Slice._fields if summary.keeps([name]))
    sums = ", ".join(f"sum({source.c[name].name}) AS {name}" for name in amounts)
    first = f'"at" / {summary.periods[0]} * {summary.periods[0]}'
    shortest = f"SELECT {first} AS began, {groups}, {sums} FROM {source.name} GROUP BY {first}, {groups}"
    periods = " UNION ALL ".join(f"SELECT {seconds} AS seconds" for seconds in summary.periods)
    start, owner = "began / seconds * seconds", '"key"' if summary.is_by_owner else "''"
    labels = ", ".join(f'"{name}"' if summary.keeps([name]) else "''" for name in Slice._fields)
    added = ", ".join(f"sum({name})" if name in amounts else "0" for name in AMOUNTS)
    return (
        f"INSERT {into(summaries)} SELECT '{summary.name}', seconds, {owner}, {start}, {labels}, {added}"
        f" FROM ({shortest}) AS shortest CROSS JOIN ({periods}) AS periods"
        f" GROUP BY seconds, {start}, {groups} {adding_up(summaries, amounts)}"
    )
