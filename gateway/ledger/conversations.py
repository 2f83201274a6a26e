"""A row for each conversation, kept up as its requests are stored, so that a report need not group the records."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, case, func, select

from gateway.ledger.tables import RequestRow, conversations, requests
from gateway.ledger.writing import insert_many

_IS_LATER = "excluded.judged_at >= coalesce(conversations.judged_at, 0)"
_MERGING = f"""ON CONFLICT (id, "key") DO UPDATE SET
    first_at = CASE WHEN excluded.first_at < conversations.first_at
        THEN excluded.first_at ELSE conversations.first_at END,
    last_at = CASE WHEN excluded.last_at > conversations.last_at
        THEN excluded.last_at ELSE conversations.last_at END,
    cost_usd = conversations.cost_usd + excluded.cost_usd,
    judged_at = CASE WHEN {_IS_LATER} THEN excluded.judged_at ELSE conversations.judged_at END,
    verdict = CASE WHEN {_IS_LATER} THEN excluded.verdict ELSE conversations.verdict END"""

_Row = tuple[str, str, float, float, float, float | None, str | None]


class ConversationCounts(NamedTuple):
    conversations: float
    judged: float
    accepted: float
    judged_usd: float


def count(connection: Connection, added: Iterable[RequestRow], withdrawn: Iterable[RequestRow] = ()) -> None:
    """A request that changes is withdrawn as it was, and added as it is. Its verdict can be replaced, but not lost."""
    changes = [*added, *(row._replace(cost_usd=-row.cost_usd, verdict=None) for row in withdrawn)]
    rows: dict[tuple[str, str], _Row] = {}
    for row in sorted(changes, key=lambda row: row.at):
        if name := row.session_or_conversation_id:
            earlier = rows.get((name, row.key))
            first_at, _, usd, judged_at, verdict = earlier[2:] if earlier else (row.at, row.at, 0.0, None, None)
            if row.verdict:
                judged_at, verdict = row.at, row.verdict
            rows[name, row.key] = name, row.key, first_at, row.at, usd + row.cost_usd, judged_at, verdict
    insert_many(connection, conversations, list(rows.values()), _MERGING)


def counted(connection: Connection, since: float, key: str | None) -> ConversationCounts:
    """By the requests from `since` whose records are still kept."""
    of, start = conversations.c, max(since, connection.scalar(select(func.min(requests.c.at))) or 0)
    owned = [] if key is None else [of.key == key]
    its_later = (
        requests.c.session_or_conversation_id == of.id,
        requests.c.key == of.key,
        requests.c.at >= start,
    )
    later_usd = select(func.sum(requests.c.cost_usd)).where(*its_later).scalar_subquery()
    judged = select(
        func.count(),
        func.count().filter(of.verdict == "accepted"),
        func.sum(case((of.first_at >= start, of.cost_usd), else_=later_usd)),
    )
    found = (
        connection.scalar(select(func.count()).where(of.last_at >= start, *owned)),
        *connection.execute(judged.where(of.judged_at >= start, *owned)).one(),
    )
    return ConversationCounts(*(float(each or 0) for each in found))
