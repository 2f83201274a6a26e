"""Budgets: money is set aside in the database before a paid call is sent, and settled after it."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import count
from math import inf
from typing import Any, Literal, get_args

from msgspec import Struct
from sqlalchemy import Connection, Select, Table, func, select

from gateway.failures import Failure
from gateway.ledger.budget_day import keep_budget_day, read_budget_day
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.journal import Journal
from gateway.ledger.periods import Budget, Period
from gateway.ledger.tables import reservations, spending
from gateway.ledger.totals import DAY_SECONDS
from routing.allowance import Allowance, ReservationRequest, allow

log = logging.getLogger(__name__)

RESERVATION_SECONDS = 30.0
"""A reservation is renewed while its call runs. One that expires was left by a crash, and counts as spent."""
REFRESH_SECONDS = 5.0
POLL_SECONDS = 0.25
"""How soon a waiting request sees that another replica has settled."""
MAX_WAIT_SECONDS = 600.0


class Reservation(Struct, frozen=True):
    id: str
    day: int
    wanted: ReservationRequest
    output_tokens: int = 0
    usd: float = 0.0
    is_tight: bool = False


_Spending = dict[tuple[str | None, int], float]
"""Dollars by key, or None for all keys, and by the first day of a period that is running."""
_ClosedDays = dict[tuple[int, int], float]
"""All keys' dollars from a period's first day up to, but not including, yesterday, by those two days.

Calls have long ended there, so a reservation need not add up a month of every key's rows again.
"""


class BudgetKeeper:
    def __init__(self, database: Database, journal: Journal) -> None:
        self._database = database
        self._journal = journal
        self._latest_day = 0
        """The day that budgets go by, as the ledger last gave it."""
        self._is_clock_behind = False
        self._spending: _Spending = {}
        self._closed_days: _ClosedDays = {}
        self._refused_in: dict[Budget, int] = {}
        """The first day of the period in which it refused its latest call, if it did."""
        self._live: set[str] = set()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._settled = asyncio.Event()

    def left_usd(self, budgets: Sequence[Budget]) -> float | None:
        """As of a few seconds ago at most: good for routing, but only `reserve` decides."""
        return min(map(self._left_usd, budgets), default=None)

    def is_refusing(self, budget: Budget) -> bool:
        """A budget seldom runs down to nothing: it stops paying once a call's worst case is more than is left."""
        return self._refused_in.get(budget) == budget.first_day(self._today())

    async def reserve(
        self, key: str, budgets: Sequence[Budget], wanted: Callable[[], ReservationRequest]
    ) -> Reservation:
        """Set money aside. If only others' reservations are in the way, wait in turn, and then ask `wanted` again."""
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS), self._turns[key]:
                while not (reservation := await self._try(key, budgets, wanted())):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._settled.wait(), POLL_SECONDS)
                return reservation
        except TimeoutError:
            raise Failure("overloaded", "what is left of the budget is held by other requests") from None
        except DatabaseError:
            raise Failure("overloaded", "budgeted spending is stopped while the ledger cannot be written") from None

    def settle(self, key: str, reservation: Reservation | None, usd: float) -> None:
        """Spending counts even where no budget holds it back: one may be set later in the period."""
        self._journal.charge(
            reservation.day if reservation else self._today(), key, usd, reservation.id if reservation else None
        )
        if reservation:
            self._live.discard(reservation.id)
            for first_day in _first_days(reservation.day):
                for owner in (None, key):
                    self._spending[owner, first_day] = self._spending.get((owner, first_day), 0.0) + usd
            self._settled.set()

    async def refresh(self) -> None:
        if live := list(self._live):
            renewal = (
                reservations.update()
                .where(reservations.c.id.in_(live))
                .values(expires_at=time.time() + RESERVATION_SECONDS)
            )
            await self._database.write(lambda connection: connection.execute(renewal))
        self._go_by(await self._database.read(lambda connection: read_budget_day(connection, _clock_day())))
        self._spending = await self._database.read(partial(_read_spending, self._today()))
        self._closed_days = await self._database.read(partial(_read_closed_days, self._today()))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            with suppress(DatabaseError):
                await self.refresh()

    def _go_by(self, day: int) -> None:
        is_behind = day > _clock_day()
        if is_behind and not self._is_clock_behind:
            reached = datetime.fromtimestamp(day * DAY_SECONDS, UTC).date()
            log.warning("The clock is behind the latest paid call, so budgets stay at %s. Set the clock right", reached)
        self._latest_day, self._is_clock_behind = day, is_behind

    def _today(self) -> int:
        return max(_clock_day(), self._latest_day)

    def _left_usd(self, budget: Budget) -> float:
        return budget.usd - self._spending.get((budget.key, budget.first_day(self._today())), 0.0)

    async def _try(self, key: str, budgets: Sequence[Budget], wanted: ReservationRequest) -> Reservation | None:
        self._settled.clear()
        if self._journal.is_failing:  # it keeps trying; requests need not each wait for that
            raise DatabaseError
        await self._journal.flush()
        reservation = Reservation(secrets.token_hex(12), self._today(), wanted)
        place = partial(_place, reservation, key, budgets, self._closed_days)
        placing = asyncio.create_task(self._database.write(place))
        try:
            day, spent, granted = await asyncio.shield(placing)
        except BaseException:  # cancelled or failed, the reservation may be written all the same
            placing.add_done_callback(lambda _: self.settle(key, reservation, 0.0))
            raise
        self._go_by(day)
        self._spending |= spent
        if granted == "spent":
            budget = min(budgets, key=self._left_usd)
            self._refused_in[budget] = budget.first_day(day)
            left = max(self._left_usd(budget), 0)
            needs = f"this request's prompt may cost ${wanted.most_prompt_usd:.4f}"
            raise Failure("budget_spent", f"{budget} has ${left:.4f} left, and {needs}. Raise `budget` to go on")
        if granted == "wait":
            return None
        for budget in budgets:
            self._refused_in.pop(budget, None)
        self._live.add(reservation.id)
        return Reservation(reservation.id, day, wanted, granted.output_tokens, granted.usd, granted.is_tight)


def _place(
    reservation: Reservation, key: str, budgets: Sequence[Budget], closed_days: _ClosedDays, connection: Connection
) -> tuple[int, _Spending, Allowance | Literal["wait", "spent"]]:
    """The day that it went by, what has been spent in that day's periods, and the outcome."""
    today = read_budget_day(connection, _clock_day())
    known, left_usd, free_usd, is_live = _Spending(), inf, inf, reservations.c.expires_at > time.time()
    yesterday = today - 1
    for budget in budgets:
        first_day = since = budget.first_day(today)
        closed = 0.0
        if budget.key is None and (first_day, yesterday) in closed_days:
            since, closed = yesterday, closed_days[first_day, yesterday]
        spent, expired, reserved = (
            connection.scalar(query if budget.key is None else query.where(table.c.key == budget.key)) or 0.0
            for table, query in (
                (spending, _sum(spending, first_day, since)),
                (reservations, _sum(reservations, first_day, since).where(~is_live)),
                (reservations, _sum(reservations, first_day, since).where(is_live)),
            )
        )
        known[budget.key, first_day] = used = closed + spent + expired
        left_usd = min(left_usd, budget.usd - used)
        free_usd = min(free_usd, budget.usd - used - reserved)
    granted = allow(reservation.wanted, left_usd, reserved_usd=left_usd - free_usd)
    if isinstance(granted, Allowance):
        row = {
            "id": reservation.id,
            "day": today,
            "key": key,
            "usd": granted.usd,
            "expires_at": time.time() + RESERVATION_SECONDS,
        }
        connection.execute(reservations.insert(), row)
        keep_budget_day(connection, today)
    return today, known, granted


def _read_spending(today: int, connection: Connection) -> _Spending:
    known, has_expired = _Spending(), reservations.c.expires_at <= time.time()
    for first_day in _first_days(today):
        for table, query in (
            (spending, _sum(spending, first_day)),
            (reservations, _sum(reservations, first_day).where(has_expired)),
        ):
            for usd, key in connection.execute(query.add_columns(table.c.key).group_by(table.c.key)):
                for owner in (None, key):
                    known[owner, first_day] = known.get((owner, first_day), 0.0) + usd
    return known


def _read_closed_days(today: int, connection: Connection) -> _ClosedDays:
    yesterday = today - 1
    return {
        (first_day, yesterday): sum(
            connection.scalar(_sum(table, first_day).where(table.c.day < yesterday)) or 0.0
            for table in (spending, reservations)
        )
        for first_day in _first_days(today)
        if first_day < yesterday
    }


def _sum(table: Table, first_day: int, since: int = 0) -> Select[Any]:
    """Over the whole period that began on `first_day`, and tomorrow, as another replica's clock may be ahead."""
    end = max(_end_of_period(first_day), _clock_day() + 2)
    days = range(max(first_day, since), end)  # named one by one, so that the index leads straight to one key's rows
    return select(func.sum(table.c.usd)).where(table.c.day.in_(days))


@lru_cache(maxsize=16)
def _end_of_period(first_day: int) -> int:
    """The day after the longest period that begins on this one."""
    return next(day for day in count(first_day) if first_day not in _first_days(day))


def _first_days(day: int) -> set[int]:
    return {Budget(None, 0, per).first_day(day) for per in get_args(Period)}


def _clock_day() -> int:
    return int(time.time() // DAY_SECONDS)
