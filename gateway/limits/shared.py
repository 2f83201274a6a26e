"""Limits that hold across replicas.

Each replica counts its own requests, and publishes its windows whole. Under the database's lock it reads the others',
decides on all the requests that are waiting, and writes its own. So a write that was lost is made good by the next.
"""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec
from sqlalchemy import Connection, select

from gateway.failures import Failure
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.record import Record
from gateway.ledger.tables import key_windows
from gateway.ledger.writing import insert_many
from gateway.limits.limiter import Limiter
from gateway.limits.window import WINDOW_SECONDS, Ask, Window

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 3.0
LEASE_SECONDS = 15.0
"""A replica that has been silent for this long has died, and its requests are no longer running."""
PATIENCE_SECONDS = 5.0

_Published = dict[str, list[tuple[float, Window]]]
"""By key: each other replica's window, and when it was written."""


@dataclass(slots=True)
class _Round:
    """What one transaction is to do."""

    keys: set[str] = field(default_factory=set)
    asks: list[tuple[Ask, asyncio.Future[None]]] = field(default_factory=list)
    is_done: asyncio.Event = field(default_factory=asyncio.Event)


class SharedLimiter(Limiter):
    def __init__(self, database: Database, writer: str) -> None:
        super().__init__()
        self._database, self._writer = database, writer
        self._published: _Published = {}
        self._next = _Round()
        self._has_work = asyncio.Event()
        self._is_cut_off = False
        """From the database. No request waits for it then."""

    async def admit(self, ask: Ask) -> None:
        self._note_change(ask.key)
        if self._is_cut_off:
            self._admit_alone(ask)
        else:
            decided = asyncio.get_running_loop().create_future()
            self._next.asks.append((ask, decided))
            await decided

    def release(self, record: Record) -> Ask | None:
        if ask := super().release(record):
            self._note_change(ask.key)
        return ask

    async def release_everywhere(self, record: Record) -> None:
        if self.release(record) and not self._is_cut_off:
            await self._next.is_done.wait()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._has_work.wait()
            await self._exchange()

    async def close(self) -> None:
        self._next.keys.update(self._windows)  # the last round may have been cut short
        await self._exchange()

    def _note_change(self, key: str) -> None:
        self._next.keys.add(key)
        if not self._is_cut_off:
            self._has_work.set()

    def _admit_alone(self, ask: Ask) -> None:
        self._admit(ask, _elsewhere(self._published, ask.key, time.time()))

    async def _exchange(self) -> None:
        self._has_work.clear()
        this, self._next = self._next, _Round()
        this.keys |= {key for key, window in self._windows.items() if window.running}
        if not this.keys:
            return
        own, asks = {key: self._windows[key].copy() for key in this.keys}, [ask for ask, _ in this.asks]
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                published, refusals, at = await self._database.write(partial(_decide, self._writer, own, asks))
        except (DatabaseError, TimeoutError):
            self._go_on_alone(this)
            return
        self._published |= published
        for (ask, decided), refusal in zip(this.asks, refusals, strict=True):
            if decided.cancelled():
                self._note_change(ask.key)  # what was just written may count it
            elif refusal:
                decided.set_exception(refusal)
            else:
                self._start(ask, at)
                decided.set_result(None)
        self._is_cut_off = False
        this.is_done.set()

    def _go_on_alone(self, failed: _Round) -> None:
        if not self._is_cut_off:
            log.warning("The database does not answer. Until it does, this replica applies keys' limits by itself.")
        self._is_cut_off = True
        waiting, self._next = self._next, _Round(failed.keys | self._next.keys)
        for ask, decided in (*failed.asks, *waiting.asks):
            if not decided.cancelled():
                try:
                    self._admit_alone(ask)
                    decided.set_result(None)
                except Failure as refusal:
                    decided.set_exception(refusal)
        failed.is_done.set()
        waiting.is_done.set()


def _decide(
    writer: str, own: dict[str, Window], asks: list[Ask], connection: Connection
) -> tuple[_Published, list[Failure | None], float]:
    now, column = time.time(), key_windows.c
    published: _Published = {key: [] for key in own}
    of_these_keys = column.key.in_(list(own))
    for row in connection.execute(select(key_windows).where(of_these_keys, column.writer != writer)):
        published[row.key].append((row.at, msgspec.json.decode(row.counts, type=Window)))
    refusals = []
    for ask in asks:
        refusals.append(ask.refusal([own[ask.key], *_elsewhere(published, ask.key, now)], now))
        if not refusals[-1]:
            own[ask.key].start(ask.prompt_tokens, now)
    is_stale = column.at < now - 2 * WINDOW_SECONDS
    connection.execute(key_windows.delete().where(is_stale | (of_these_keys & (column.writer == writer))))
    rows = [(key, writer, now, msgspec.json.encode(window).decode()) for key, window in own.items()]
    insert_many(connection, key_windows, rows)
    return published, refusals, now


def _elsewhere(published: _Published, key: str, now: float) -> list[Window]:
    return [window if now - at < LEASE_SECONDS else Window(window.seconds) for at, window in published.get(key, ())]
