"""The tables as they are today. A change here needs a migration and a new `REVISION`.

Where a column has a `key`, that is its name in the code. The other is the stored name, which stays.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    event,
    true,
)

from gateway.ledger.packing import Packer
from gateway.ledger.record import Record
from gateway.ledger.tally import AMOUNTS, Slice

REVISION = "2"

BUCKETS = 256
"""Answers' ids are random, so each would be written to another page of a plain index on them.

Their index is first by the second of arrival, modulo this. A batch then touches few pages, and a lookup tries them all.
"""

metadata = MetaData()

_LABELS = ("backend", "route", "task", "status", "miss_cause", "other_miss_cause")


def _add_partial_index(table: Table, name: str, condition: ColumnElement[bool], *columns: str) -> None:
    """Only as the table is made: naming PostgreSQL's option imports its dialect, which would slow every command."""

    @event.listens_for(table, "before_create", once=True)
    def add(*_: object, **__: object) -> None:
        Index(name, *(table.c[each] for each in columns), sqlite_where=condition, postgresql_where=condition)


def _sums_table(name: str, *first: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        *first,
        Column("at", BigInteger, primary_key=True),
        *(Column(each, Boolean if each == "local" else Text, primary_key=True) for each in Slice._fields),
        *(Column(each.replace("most_expensive", "dearest"), Double, key=each, nullable=False) for each in AMOUNTS),
        sqlite_with_rowid=False,
    )


version = Table("alembic_version", metadata, Column("version_num", String(32), primary_key=True))

requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("key", Text, nullable=False),  # here and below, empty without keys
    Column("bucket", Integer, nullable=False),
    Column("answer_id", Text),
    Column("conversation", Text, key="session_or_conversation_id"),
    Column("line", Text, key="conversation_id"),
    Column("cost_usd", Double, nullable=False),
    Column("verdict", Text),
    Column("run", Text),
    Column("example", Text),  # only while the record holds that example's label
    *(Column(name, Text) for name in _LABELS),  # empty for none
    Column("retried", Boolean),
    Column("record", LargeBinary, nullable=False),  # see packing.py
    # One wide index serves any mix of filters, and costs a write far less than an index for each would.
    Index("ix_requests_search", "at", "key", *_LABELS, "retried"),
    Index("ix_requests_answer", "bucket", "answer_id"),
    Index("ix_requests_conversation", "session_or_conversation_id", "key", "at", "cost_usd"),
    Index("ix_requests_line", "conversation_id"),
)
IS_RETRIED = requests.c.retried.is_(true())
"""For counting. A search says `=`, which keeps it off this index: there it would read every record for its labels."""
_add_partial_index(requests, "ix_requests_retried", IS_RETRIED, "at", "key", "retried")
_add_partial_index(requests, "ix_requests_example", requests.c.example.is_not(None), "example")
_add_partial_index(requests, "ix_requests_run", requests.c.run.is_not(None), "run")

conversations = Table(
    "conversations",
    metadata,
    Column("id", Text, primary_key=True),  # the client's name for it, if there is one
    Column("key", Text, primary_key=True),
    Column("first_at", Double, nullable=False),
    Column("last_at", Double, nullable=False),
    Column("cost_usd", Double, nullable=False),
    Column("judged_at", Double),  # of its last request to have a verdict
    Column("verdict", Text),
    Index("ix_conversations_last", "last_at", "key"),
)
_JUDGED = "judged_at", "key", "verdict", "first_at", "cost_usd"
_add_partial_index(conversations, "ix_conversations_judged", conversations.c.judged_at.is_not(None), *_JUDGED)

totals = _sums_table("totals")
unsummarized = _sums_table("unsummarized")
summaries = _sums_table(  # a label that a summary does not keep is empty
    "summaries",
    Column("summary", Text, primary_key=True),
    Column("seconds", Integer, primary_key=True),
    Column("owner", Text, primary_key=True),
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

budget_day = Table("budget_day", metadata, Column("day", Integer, nullable=False))
"""One row: the day that the latest reservation went by."""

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


class RequestRow(NamedTuple):
    """In the order of the table's columns."""

    id: str
    at: float
    key: str
    bucket: int
    answer_id: str | None
    session_or_conversation_id: str | None
    conversation_id: str | None
    cost_usd: float
    verdict: str | None
    run: str | None
    example: str | None
    backend: str
    route: str
    task: str
    status: str
    miss_cause: str
    other_miss_cause: str
    retried: bool
    record: bytes


def row_of(record: Record, packer: Packer) -> RequestRow:
    """Only a request that reached a backend is part of a conversation, and only a client's can be the latest."""
    is_traffic = bool(record.attempts) and not record.example
    return RequestRow(
        record.id,
        record.at,
        record.key or "",
        int(record.at) % BUCKETS,
        record.answer_id or record.id if is_traffic and not record.is_refresh else None,
        record.session or record.conversation if is_traffic else None,
        record.conversation if is_traffic else None,
        float(record.cost_usd),
        record.verdict,
        record.run,
        record.example if record.feedback else None,
        record.backend or "",
        record.route or "",
        record.task or "",
        record.status,
        record.cache.miss_cause or "",
        record.other_miss_cause or "",
        record.is_retried,
        packer.pack(record),
    )
