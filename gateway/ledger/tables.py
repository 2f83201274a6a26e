"""The tables as they are today. A change here needs a migration and a new `REVISION`."""

from __future__ import annotations

from sqlalchemy import BigInteger, Column, Double, Integer, MetaData, Table, Text

REVISION = "1"

metadata = MetaData()

requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("key", Text),
    Column("record", Text, nullable=False),
)

spending = Table(
    "spending",
    metadata,
    Column("day", Integer, primary_key=True),  # since 1970, in UTC
    Column("key", Text, primary_key=True),  # empty without keys
    Column("usd", Double, nullable=False),
)

holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    Column("day", Integer, nullable=False),
    Column("key", Text, nullable=False),
    Column("usd", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

writers = Table(
    "writers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("last_batch", BigInteger, nullable=False),
)
