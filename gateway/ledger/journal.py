"""Writing behind: requests never wait for the database, and each entry is stored exactly once."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection, select

from gateway.ledger import conversations, observations, totals
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.packing import Packer, unpack
from gateway.ledger.record import Record
from gateway.ledger.tables import RequestRow, requests, reservations, row_of, spending, writers
from gateway.ledger.writing import add_many, insert_many

log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.25
ELSEWHERE_SECONDS = 4 * FLUSH_SECONDS
"""The wait for a record that another replica may not have stored yet."""
CLOSING_SECONDS = 10.0
MAX_WAITING_RECORDS = 50_000
"""While the database is away. Past this the oldest records are dropped; what they spent is still counted."""
STEP_RECORDS = 8
"""So many are packed at a time, on the event loop. A thread would stall it for longer, by holding the interpreter."""
_IF_LATER = """ON CONFLICT (id) DO UPDATE SET last_batch = excluded.last_batch
    WHERE writers.last_batch < excluded.last_batch"""


@dataclass(slots=True)
class _Batch:
    number: int
    unpacked: deque[Record] = field(default_factory=deque)
    rows: dict[str, RequestRow] = field(default_factory=dict)
    """Of the records that have been packed, as are the changes to the totals."""
    changes: totals.Changes = field(default_factory=totals.Changes)
    observed: observations.ObservationCounts = field(default_factory=dict)
    spent_usd: dict[tuple[int, str], float] = field(default_factory=dict)
    released_reservations: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.record_count or self.spent_usd or self.released_reservations)

    @property
    def record_count(self) -> int:
        return len(self.unpacked) + len(self.rows)

    def find(self, request_id: str) -> Record | None:
        if row := self.rows.get(request_id):
            return unpack(row.record)
        return next((record for record in self.unpacked if record.id == request_id), None)

    def pack_some(self, packer: Packer) -> None:
        for _ in range(min(len(self.unpacked), STEP_RECORDS)):
            record = self.unpacked.popleft()
            self.rows[record.id] = row_of(record, packer)
            self.changes.count(record)

    def store(self, writer: str, connection: Connection) -> None:
        # A commit can succeed and its acknowledgement be lost. The batch's number tells us on the next try.
        if not insert_many(connection, writers, [(writer, self.number)], _IF_LATER):
            return
        if rows := list(self.rows.values()):
            insert_many(connection, requests, rows)
            conversations.count(connection, rows)
            self.changes.store(connection)
            observations.store(connection, self.observed, writer, time.time())
        add_many(connection, spending, [(day, key, usd) for (day, key), usd in self.spent_usd.items()])
        if self.released_reservations:
            connection.execute(reservations.delete().where(reservations.c.id.in_(self.released_reservations)))


class Journal:
    def __init__(self, database: Database) -> None:
        self.dropped_records = 0
        self.is_failing = False
        self._database = database
        self.writer = secrets.token_hex(8)
        self._open = _Batch(1)
        self._closed = _Batch(0)
        """Being written, or waiting to be written again. It does not change, so its number identifies it."""
        self._flushing = asyncio.Lock()
        self._packer = Packer()

    @property
    def waiting_records(self) -> int:
        return self._open.record_count + self._closed.record_count

    def add(self, record: Record, observed: observations.ObservationCounts) -> None:
        for observation, (good, count) in observed.items():
            earlier_good, earlier_count = self._open.observed.get(observation, (0.0, 0.0))
            self._open.observed[observation] = earlier_good + good, earlier_count + count
        unpacked = self._open.unpacked
        unpacked.append(record)
        if len(unpacked) >= STEP_RECORDS and not self.is_failing:
            self._open.pack_some(self._packer)
        elif len(unpacked) > MAX_WAITING_RECORDS:
            unpacked.popleft()
            self.dropped_records += 1

    def charge(self, day: int, key: str, usd: float, reservation_id: str | None) -> None:
        """The reservation goes and the spending comes in one transaction, so a budget never sees both, or neither."""
        if usd:
            self._open.spent_usd[day, key] = self._open.spent_usd.get((day, key), 0.0) + usd
        if reservation_id:
            self._open.released_reservations.append(reservation_id)

    async def find(self, request_id: str) -> Record | None:
        if record := self._open.find(request_id) or self._closed.find(request_id):
            return record
        query = select(requests.c.record).where(requests.c.id == request_id)
        stored = await self._database.read(lambda connection: connection.scalar(query))
        if stored is None and self._database.is_shared:
            await asyncio.sleep(ELSEWHERE_SECONDS)
            stored = await self._database.read(lambda connection: connection.scalar(query))
        return unpack(stored) if stored else None

    async def flush(self) -> None:
        """Store everything added so far, or raise DatabaseError and keep it for the next try."""
        async with self._flushing:
            if self._closed:
                await self._write_closed()
            if self._open:
                self._closed, self._open = self._open, _Batch(self._open.number + 1)
                await self._write_closed()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            with suppress(DatabaseError):
                await self.flush()

    async def close(self) -> None:
        """Store what is left, giving a database that is restarting a little time."""
        deadline = time.monotonic() + CLOSING_SECONDS
        while self._open or self._closed:
            try:
                await self.flush()
            except DatabaseError as error:
                if time.monotonic() > deadline:
                    return log.error("Records lost: %d. %s", self.waiting_records, error)
                await asyncio.sleep(FLUSH_SECONDS)
        return None

    async def _write_closed(self) -> None:
        while self._closed.unpacked:
            self._closed.pack_some(self._packer)
            await asyncio.sleep(0)
        try:
            await self._database.write(partial(self._closed.store, self.writer))
        except DatabaseError as error:
            if not self.is_failing:
                log.error("%s. Serving goes on and records wait in memory; budgeted spending stops.", error)
            self.is_failing = True
            raise
        if self.is_failing:
            log.info("The ledger's database is back.")
        self._closed, self.is_failing = _Batch(0), False
