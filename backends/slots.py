"""A replica's places for requests, and the line of those that wait for one."""

from __future__ import annotations

import asyncio
from collections import OrderedDict


class Slots:
    """First come, first served. Unlike a semaphore, it can be resized while in use."""

    def __init__(self, limit: int) -> None:
        self.in_flight = 0
        self._limit = limit
        self._line: OrderedDict[asyncio.Future[None], None] = OrderedDict()

    @property
    def waiting(self) -> int:
        return len(self._line)

    @property
    def is_full(self) -> bool:
        return self.in_flight >= self._limit

    def resize(self, limit: int) -> None:
        self._limit = limit
        self._admit()

    async def acquire(self) -> None:
        if not self.is_full:
            self.in_flight += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._line[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            self._line.pop(turn, None)
            if not turn.cancelled():  # admitted and cancelled in the same instant
                self.release()
            raise

    def release(self) -> None:
        self.in_flight -= 1
        self._admit()

    def _admit(self) -> None:
        while self._line and not self.is_full:
            turn, _ = self._line.popitem(last=False)
            if not turn.cancelled():
                self.in_flight += 1
                turn.set_result(None)
