"""A replica's places for requests, and the queue of those that wait for one."""

from __future__ import annotations

import asyncio
from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from backends.backlog import Backlog
from backends.interface import Flow

MOST_OVERTAKES = 3
"""Interactive requests that may go ahead of a batch before it gets a turn."""


@dataclass(slots=True)
class _Queue:
    """One flow's waiting requests, oldest first."""

    tokens: OrderedDict[asyncio.Future[None], int] = field(default_factory=OrderedDict)
    overtakes: int = 0


class Slots:
    """Fair queuing. Unlike a semaphore, it can be resized while in use, and can count tokens too."""

    def __init__(self, limit: int, backlog: Backlog) -> None:
        self.in_flight = 0
        self._backlog = backlog
        self._limit = limit
        self._tokens = 0
        self._shared_tokens: int | None = None
        self._queues: dict[Flow, _Queue] = {}
        self._held: Counter[str | None] = Counter()
        self._turn = 0
        self._last_turns: dict[Flow, int] = {}

    def has_room(self, tokens: int) -> bool:
        return not self._queues and self._fits(tokens)

    def resize(self, limit: int, shared_tokens: int | None) -> None:
        """`shared_tokens` is a context that all slots draw on. Running out of it fails every request in them."""
        self._limit, self._shared_tokens = limit, shared_tokens
        self._admit()

    async def acquire(self, flow: Flow, tokens: int) -> None:
        if self.has_room(tokens):
            self._take(flow, tokens)
            return
        waiter = asyncio.get_running_loop().create_future()
        self._queues.setdefault(flow, _Queue()).tokens[waiter] = tokens
        self._backlog.enter(flow)
        self._admit()  # it may be first in line, and fit where the one before did not
        try:
            await waiter
        except asyncio.CancelledError:
            self._remove(flow, waiter)
            if not waiter.cancelled():  # admitted and cancelled in the same instant
                self.release(flow, tokens)
            self._admit()
            raise

    def release(self, flow: Flow, tokens: int) -> None:
        self.in_flight -= 1
        self._held[flow.key] -= 1
        self._tokens -= tokens
        self._admit()

    def _fits(self, tokens: int) -> bool:
        is_crowded = self._shared_tokens is not None and self._tokens + tokens > self._shared_tokens
        return not self.in_flight or (self.in_flight < self._limit and not is_crowded)

    def _take(self, flow: Flow, tokens: int) -> None:
        self.in_flight += 1
        self._held[flow.key] += 1
        self._tokens += tokens
        self._turn += 1
        self._last_turns[flow] = self._turn
        for other, queue in self._queues.items():
            queue.overtakes = 0 if other == flow else queue.overtakes + (not flow.is_batch)

    def _admit(self) -> None:
        while self._queues and self.in_flight < self._limit:
            flow = min(self._queues, key=self._place_in_line)
            waiter, tokens = next(iter(self._queues[flow].tokens.items()))
            if not self._fits(tokens):  # smaller ones stay behind it, or it would never fit
                return
            self._remove(flow, waiter)
            if not waiter.cancelled():
                self._take(flow, tokens)
                waiter.set_result(None)

    def _place_in_line(self, flow: Flow) -> tuple[int, bool, int]:
        """The key with the fewest slots is first. Among equals a batch gives way, and then they take turns."""
        gives_way = flow.is_batch and self._queues[flow].overtakes < MOST_OVERTAKES
        return self._held[flow.key], gives_way, self._last_turns.get(flow, 0)

    def _remove(self, flow: Flow, waiter: asyncio.Future[None]) -> None:
        if (queue := self._queues.get(flow)) and waiter in queue.tokens:
            del queue.tokens[waiter]
            self._backlog.leave(flow)
            if not queue.tokens:
                del self._queues[flow]
