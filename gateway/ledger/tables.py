"""The tables as they are today. A change here needs a migration and a new `REVISION`."""

from __future__ import annotations

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, MetaData, Table, Text

from gateway.ledger.tally import Slice, Tally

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

totals = Table(
    "totals",
    metadata,
    Column("at", BigInteger, primary_key=True),
    *(Column(name, Boolean if name == "local" else Text, primary_key=True) for name in Slice._fields),
    *(Column(name, Double, nullable=False) for name in Tally._fields),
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
