"""Keeping the ledger bounded. Old records go; what they added up to stays, by the day."""

from __future__ import annotations

import time
from collections import Counter

from sqlalchemy import Connection, func, select, tuple_

from gateway.config.model import RetentionConfig
from gateway.ledger import summaries
from gateway.ledger.observations import forget_faded
from gateway.ledger.tables import conversations, requests, reservations, totals
from gateway.ledger.tally import AMOUNTS, Slice, Tally
from gateway.ledger.totals import DAY_SECONDS, OTHER_TASKS, Changes

STEP_RECORDS = 5000
"""The most that one transaction deletes, so that budgets never wait long behind it."""
TASKS_A_DAY = 100
BELIEVABLE_GAP_SECONDS = 14 * DAY_SECONDS
FINE_SECONDS = 8 * DAY_SECONDS
"""Charts of the last week need short periods, however briefly records are kept."""


def prune(connection: Connection, config: RetentionConfig) -> bool:
    """Take one step, and say whether there is more to do."""
    summaries.catch_up(connection)
    now = _believable_now(connection)
    newest_first = select(requests.c.at).order_by(requests.c.at.desc())
    cutoff = max(now - config.keep, connection.scalar(newest_first.offset(config.max_records).limit(1)) or 0)
    doomed = select(requests.c.id).where(requests.c.at <= cutoff).limit(STEP_RECORDS)
    if connection.execute(requests.delete().where(requests.c.id.in_(doomed))).rowcount == STEP_RECORDS:
        return True
    ended = select(conversations.c.id, conversations.c.key).where(conversations.c.last_at <= cutoff)
    is_ended = tuple_(conversations.c.id, conversations.c.key).in_(ended.limit(STEP_RECORDS))
    if connection.execute(conversations.delete().where(is_ended)).rowcount == STEP_RECORDS:
        return True

    forget_faded(connection)
    connection.execute(reservations.delete().where(reservations.c.expires_at < now - 32 * DAY_SECONDS))

    # Only days whose records are all gone: feedback can no longer change those.
    whole_days_end = int((now - max(config.keep, FINE_SECONDS)) // DAY_SECONDS * DAY_SECONDS)
    unmerged = select(func.min(totals.c.at)).where(totals.c.at < whole_days_end, totals.c.at % DAY_SECONDS != 0)
    if (at := connection.scalar(unmerged)) is not None:
        _merge_day(connection, at - at % DAY_SECONDS)
    return at is not None


def _believable_now(connection: Connection) -> float:
    """A clock that jumps far ahead must delete nothing. It is believed after traffic on two of its days."""
    now = latest = time.time()
    for _ in range(2):
        day_before = select(func.max(totals.c.at)).where(totals.c.at < latest // DAY_SECONDS * DAY_SECONDS)
        latest = connection.scalar(day_before) or latest
    return min(now, latest + BELIEVABLE_GAP_SECONDS)


def _merge_day(connection: Connection, start: int) -> None:
    day = totals.c.at >= start, totals.c.at < start + DAY_SECONDS
    columns, labels = [totals.c[name] for name in ("at", *Slice._fields, *AMOUNTS)], len(Slice._fields)
    rows = [
        (at, Slice._make(row[:labels]), Tally(*row[labels:]))
        for at, *row in connection.execute(select(*columns).where(*day))
    ]
    busiest: Counter[str] = Counter()
    for _, part, tally in rows:
        busiest[part.task] += round(tally.attempts)
    kept = {"", *dict(busiest.most_common(TASKS_A_DAY))}
    changes = Changes()
    for at, part, tally in rows:
        changes.add(at, part, tally.negated())
        changes.add(start, part if part.task in kept else part._replace(task=OTHER_TASKS), tally)
    changes.store(connection)
    summaries.drop_empty(connection, start)
