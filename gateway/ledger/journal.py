"""Writing behind: requests never wait for the database, and each entry is stored exactly once."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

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
STEP_RECORDS = 16
"""The most that are made ready for the database while requests wait for the event loop."""


@dataclass(slots=True)
class _Batch:
    number: int
    records: dict[str, Record] = field(default_factory=dict)
    observed: observations.ObservationCounts = field(default_factory=dict)
    spent_usd: dict[tuple[int, str], float] = field(default_factory=dict)
    released_reservations: list[str] = field(default_factory=list)
    rows: list[RequestRow] = field(default_factory=list)
    """Of the records that have been made ready, as are the changes to the totals."""
    changes: totals.Changes = field(default_factory=totals.Changes)

    def __bool__(self) -> bool:
        return bool(self.records or self.spent_usd or self.released_reservations)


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
        return len(self._open.records) + len(self._closed.records)

    def add(self, record: Record, observed: observations.ObservationCounts) -> None:
        for observation, (good, count) in observed.items():
            earlier_good, earlier_count = self._open.observed.get(observation, (0.0, 0.0))
            self._open.observed[observation] = earlier_good + good, earlier_count + count
        records = self._open.records
        records[record.id] = record
        if len(records) > MAX_WAITING_RECORDS:
            del records[next(iter(records))]
            self.dropped_records += 1

    def charge(self, day: int, key: str, usd: float, reservation_id: str | None) -> None:
        """The reservation goes and the spending comes in one transaction, so a budget never sees both, or neither."""
        if usd:
            self._open.spent_usd[day, key] = self._open.spent_usd.get((day, key), 0.0) + usd
        if reservation_id:
            self._open.released_reservations.append(reservation_id)

    async def find(self, request_id: str) -> Record | None:
        if record := self._open.records.get(request_id) or self._closed.records.get(request_id):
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

    async def _make_ready(self, batch: _Batch) -> None:
        """On the loop, a little at a time. A thread would stall it for longer, by holding the interpreter's lock."""
        records = list(batch.records.values())
        while step := records[len(batch.rows) : len(batch.rows) + STEP_RECORDS]:
            batch.rows += [row_of(record, self._packer) for record in step]
            batch.changes.count(step)
            await asyncio.sleep(0)

    async def _write_closed(self) -> None:
        await self._make_ready(self._closed)
        try:
            await self._database.write(self._storing(self._closed))
        except DatabaseError as error:
            if not self.is_failing:
                log.error("%s. Serving goes on and records wait in memory; budgeted spending stops.", error)
            self.is_failing = True
            raise
        if self.is_failing:
            log.info("The ledger's database is back.")
        self._closed, self.is_failing = _Batch(0), False

    def _storing(self, batch: _Batch) -> Callable[[Connection], None]:
        def store(connection: Connection) -> None:
            # A commit can succeed and its acknowledgement be lost. The batch's number tells us on the next try.
            last = connection.scalar(select(writers.c.last_batch).where(writers.c.id == self.writer)) or 0
            if last >= batch.number:
                return
            add_many(connection, writers, [(self.writer, batch.number - last)])
            if batch.rows:
                insert_many(connection, requests, batch.rows)
                conversations.count(connection, batch.rows)
                batch.changes.store(connection)
                observations.store(connection, batch.observed, self.writer, time.time())
            add_many(connection, spending, [(day, key, usd) for (day, key), usd in batch.spent_usd.items()])
            if batch.released_reservations:
                connection.execute(reservations.delete().where(reservations.c.id.in_(batch.released_reservations)))

        return store
