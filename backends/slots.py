"""A replica's places for requests, and the line of those that wait for one."""

from __future__ import annotations

import asyncio
from collections import OrderedDict


class Slots:
    """First come, first served. Unlike a semaphore, it can be resized while in use, and can count tokens too."""

    def __init__(self, limit: int) -> None:
        self.in_flight = 0
        self._limit = limit
        self._tokens = 0
        self._shared_tokens: int | None = None
        self._line: OrderedDict[asyncio.Future[None], int] = OrderedDict()

    @property
    def waiting(self) -> int:
        return len(self._line)

    def has_room(self, tokens: int) -> bool:
        return not self._line and self._fits(tokens)

    def resize(self, limit: int, shared_tokens: int | None) -> None:
        """`shared_tokens` is a context that all slots draw on. Running out of it fails every request in them."""
        self._limit, self._shared_tokens = limit, shared_tokens
        self._admit()

    async def acquire(self, tokens: int) -> None:
        if self.has_room(tokens):
            self._take(tokens)
            return
        turn = asyncio.get_running_loop().create_future()
        self._line[turn] = tokens
        try:
            await turn
        except asyncio.CancelledError:
            self._line.pop(turn, None)
            if not turn.cancelled():  # admitted and cancelled in the same instant
                self.release(tokens)
            self._admit()
            raise

    def release(self, tokens: int) -> None:
        self.in_flight -= 1
        self._tokens -= tokens
        self._admit()

    def _fits(self, tokens: int) -> bool:
        is_crowded = self._shared_tokens is not None and self._tokens + tokens > self._shared_tokens
        return not self.in_flight or (self.in_flight < self._limit and not is_crowded)

    def _take(self, tokens: int) -> None:
        self.in_flight += 1
        self._tokens += tokens

    def _admit(self) -> None:
        while self._line and self._fits(next(iter(self._line.values()))):
            turn, tokens = self._line.popitem(last=False)
            if not turn.cancelled():
                self._take(tokens)
                turn.set_result(None)
