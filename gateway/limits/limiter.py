"""Admits the requests of keys that have limits, on a Stoker that serves alone."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

from gateway.ledger.record import Record
from gateway.limits.window import Ask, Window


class Limiter:
    """It counts by a key's name and is handed the limits with each request, so a reload forgets nothing."""

    def __init__(self) -> None:
        self._windows: defaultdict[str, Window] = defaultdict(Window)
        self._running: dict[str, Ask] = {}

    async def admit(self, ask: Ask) -> None:
        """Raises `Failure` if it is over a limit, and then it does not count. Otherwise `release` must follow."""
        self._admit(ask, ())

    def release(self, record: Record) -> Ask | None:
        """Give up the request's place, if it has one, and count its tokens in place of the estimate."""
        if ask := self._running.pop(record.id, None):
            tokens = (record.usage.prompt_tokens or 0) + (record.usage.completion_tokens or 0)
            tokens += sum(each.search_tokens for each in record.attempts if each is not record.answer)
            self._windows[ask.key].end(ask.prompt_tokens, tokens, time.time())
        return ask

    async def release_everywhere(self, record: Record) -> None:
        """For just before an answer ends: the client's next request must find the place free on any replica."""
        self.release(record)

    async def run(self) -> None:
        """For as long as it serves."""

    async def close(self) -> None:
        """After the last request."""

    def _admit(self, ask: Ask, elsewhere: Sequence[Window]) -> None:
        now = time.time()
        if refusal := ask.refusal([self._windows[ask.key], *elsewhere], now):
            raise refusal
        self._start(ask, now)

    def _start(self, ask: Ask, now: float) -> None:
        self._windows[ask.key].start(ask.prompt_tokens, now)
        self._running[ask.request_id] = ask
