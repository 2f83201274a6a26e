"""The tables as they are today. A change here needs a migration and a new `REVISION`.

Where a column has a `key`, that is its name in the code. The other is the stored name, which stays.
"""

from __future__ import annotations

import msgspec
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, String, Table, Text, text

from gateway.ledger.record import Record
from gateway.ledger.tally import Slice, Tally

REVISION = "2"

metadata = MetaData()

_HAS_RUN = text("run IS NOT NULL")
_HAS_EXAMPLE = text("example IS NOT NULL")
_LABELS = ("backend", "route", "task", "status", "miss_cause", "other_miss_cause")

version = Table("alembic_version", metadata, Column("version_num", String(32), primary_key=True))

requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("key", Text, nullable=False),  # here and below, empty without keys
    Column("answer_id", Text, index=True),
    Column("conversation", Text, key="session_or_conversation_id"),
    Column("line", Text, key="conversation_id"),
    Column("cost_usd", Double, nullable=False),
    Column("verdict", Text),
    Column("record", Text, nullable=False),
    Column("example", Text),  # only while the record holds that example's label
    *(Column(name, Text) for name in _LABELS),  # empty for none
    Column("retried", Boolean),
    # One wide index serves any mix of filters, and costs a write far less than an index for each would.
    Index("ix_requests_search", "at", "id", "key", *_LABELS, "retried"),
    Index("ix_requests_example", "example", sqlite_where=_HAS_EXAMPLE, postgresql_where=_HAS_EXAMPLE),
    Column("run", Text),
    Index("ix_requests_run", "run", sqlite_where=_HAS_RUN, postgresql_where=_HAS_RUN),
    Index("ix_requests_conversation", "session_or_conversation_id"),
    Index("ix_requests_line", "conversation_id"),
)

totals = Table(
    "totals",
    metadata,
    Column("at", BigInteger, primary_key=True),
    *(Column(name, Boolean if name == "local" else Text, primary_key=True) for name in Slice._fields),
    *(Column(name.replace("most_expensive", "dearest"), Double, key=name, nullable=False) for name in Tally._fields),
)

observations = Table(
    "lessons",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False),
    Column("writer", Text, nullable=False),
    Column("is_verdict", Boolean, nullable=False),
    Column("lesson", Text, key="observation", nullable=False),
    Column("good", Double, nullable=False),
    Column("count", Double, nullable=False),
)

spending = Table(
    "spending",
    metadata,
    Column("day", Integer, primary_key=True),  # since 1970, in UTC
    Column("key", Text, primary_key=True),
    Column("usd", Double, nullable=False),
)

reservations = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("day", Integer, nullable=False),
    Column("key", Text, nullable=False),
    Column("usd", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

key_windows = Table(
    "key_windows",
    metadata,
    Column("key", Text, primary_key=True),
    Column("writer", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("counts", Text, nullable=False),
)

writers = Table(
    "writers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("last_batch", BigInteger, nullable=False),
)


def row_of(record: Record) -> dict[str, object]:
    """Only a request that reached a backend is part of a conversation, and only a client's can be the latest."""
    is_traffic = bool(record.attempts) and not record.example
    return {
        "id": record.id,
        "at": record.at,
        "key": record.key or "",
        "answer_id": record.answer_id or record.id if is_traffic and not record.is_refresh else None,
        "session_or_conversation_id": record.session or record.conversation if is_traffic else None,
        "conversation_id": record.conversation if is_traffic else None,
        "cost_usd": record.cost_usd,
        "verdict": record.verdict,
        "run": record.run,
        "record": msgspec.json.encode(record).decode(),
        "example": record.example if record.feedback else None,
        "backend": record.backend or "",
        "route": record.route or "",
        "task": record.task or "",
        "status": record.status,
        "miss_cause": record.cache.miss_cause or "",
        "other_miss_cause": record.other_miss_cause or "",
        "retried": record.is_retried,
    }
