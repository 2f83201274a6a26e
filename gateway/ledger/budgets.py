"""Budgets: money is set aside in the database before a paid call is sent, and settled after it."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection, select

from gateway.failures import Failure
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.journal import Journal
from gateway.ledger.tables import holds, spending
from gateway.ledger.totals import DAY_SECONDS
from routing.allowance import Allowance, Ask, allow

HOLD_SECONDS = 30.0
"""A hold is renewed while its call runs. One that expires was left by a crash, and counts as spent."""
REFRESH_SECONDS = 5.0
POLL_SECONDS = 0.25
"""How soon a waiting request sees that another replica has settled."""
MAX_WAIT_SECONDS = 600.0


class Cap(Struct, frozen=True):
    key: str | None
    """None for the budget over all keys."""
    usd: float
    per: Literal["day", "week", "month"]

    def first_day(self, today: int) -> int:
        day = date(1970, 1, 1) + timedelta(days=today)
        return today - {"day": 0, "week": day.weekday(), "month": day.day - 1}[self.per]

    def __str__(self) -> str:
        owner = "the overall budget" if self.key is None else f"the budget of key {self.key}"
        return f"{owner} (${self.usd:g} a {self.per})"


class Hold(Struct, frozen=True):
    id: str
    day: int
    output_tokens: int


class _Books(Struct, frozen=True):
    """The last month, as (day, key, dollars)."""

    spent: Sequence[tuple[int, str, float]] = ()
    held: Sequence[tuple[int, str, float]] = ()

    def left_usd(self, cap: Cap) -> float:
        return cap.usd - _total(self.spent, cap)


class Budgets:
    def __init__(self, database: Database, journal: Journal) -> None:
        self._database = database
        self._journal = journal
        self._books = _Books()
        self._live: set[str] = set()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._settled = asyncio.Event()

    def left_usd(self, caps: Sequence[Cap]) -> float | None:
        """As of a few seconds ago at most: good for routing, but only `reserve` decides."""
        return min((self._books.left_usd(cap) for cap in caps), default=None)

    async def reserve(self, key: str, caps: Sequence[Cap], ask: Callable[[], Ask]) -> Hold:
        """Set money aside, waiting in turn while only others' holds are in the way. What they used informs `ask`."""
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS), self._turns[key]:
                while not (hold := await self._try(key, caps, ask())):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._settled.wait(), POLL_SECONDS)
                return hold
        except TimeoutError:
            raise Failure("overloaded", "what is left of the budget is held by other requests") from None
        except DatabaseError:
            raise Failure("overloaded", "budgeted spending is stopped while the ledger cannot be written") from None

    def settle(self, key: str, hold: Hold | None, usd: float) -> None:
        """Spending counts even where no budget holds it back: one may be set later in the period."""
        self._journal.charge(hold.day if hold else _today(), key, usd, hold.id if hold else None)
        if hold:
            self._live.discard(hold.id)
            self._books = _Books([*self._books.spent, (hold.day, key, usd)], self._books.held)
            self._settled.set()

    async def refresh(self) -> None:
        if live := list(self._live):
            renewal = holds.update().where(holds.c.id.in_(live)).values(expires_at=time.time() + HOLD_SECONDS)
            await self._database.write(lambda connection: connection.execute(renewal))
        self._books = await self._database.read(_read_books)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            with suppress(DatabaseError):
                await self.refresh()

    async def _try(self, key: str, caps: Sequence[Cap], ask: Ask) -> Hold | None:
        self._settled.clear()
        if self._journal.is_failing:  # it keeps trying; requests need not each wait for that
            raise DatabaseError
        await self._journal.flush()
        hold = Hold(secrets.token_hex(12), _today(), 0)
        placing = asyncio.create_task(self._database.write(partial(_place, hold, key, caps, ask)))
        try:
            self._books, granted = await asyncio.shield(placing)
        except BaseException:  # cancelled or failed, the hold may be written all the same
            placing.add_done_callback(lambda _: self.settle(key, hold, 0.0))
            raise
        if granted == "spent":
            cap = min(caps, key=self._books.left_usd)
            left = max(self._books.left_usd(cap), 0)
            raise Failure("budget_spent", f"{cap} has ${left:.4f} left, too little for this request")
        if granted == "wait":
            return None
        self._live.add(hold.id)
        return Hold(hold.id, hold.day, granted.output_tokens)


def _place(
    hold: Hold, key: str, caps: Sequence[Cap], ask: Ask, connection: Connection
) -> tuple[_Books, Allowance | Literal["wait", "spent"]]:
    books = _read_books(connection)
    left_usd = min(books.left_usd(cap) for cap in caps)
    free_usd = min(books.left_usd(cap) - _total(books.held, cap) for cap in caps)
    granted = allow(ask, left_usd, held_usd=left_usd - free_usd)
    if isinstance(granted, Allowance):
        row = {"id": hold.id, "day": hold.day, "key": key, "usd": granted.usd, "expires_at": time.time() + HOLD_SECONDS}
        connection.execute(holds.insert(), row)
    return books, granted


def _read_books(connection: Connection) -> _Books:
    since, now = _today() - 31, time.time()
    spent = [
        (row.day, row.key, row.usd) for row in connection.execute(spending.select().where(spending.c.day >= since))
    ]
    held: list[tuple[int, str, float]] = []
    for row in connection.execute(select(holds).where(holds.c.day >= since)):
        (held if row.expires_at > now else spent).append((row.day, row.key, row.usd))
    return _Books(spent, held)


def _total(rows: Sequence[tuple[int, str, float]], cap: Cap) -> float:
    first_day = cap.first_day(_today())
    return sum(usd for day, key, usd in rows if day >= first_day and cap.key in (None, key))


def _today() -> int:
    return int(time.time() // DAY_SECONDS)
