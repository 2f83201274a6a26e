"""Telling `Warmth` of each conversation's turns, and sending the refreshes that it asks for."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from cache.breakpoints import will_go_on
from cache.history import LOOKBACK_SEGMENTS
from cache.lifetimes import Entry
from cache.prompt import SEGMENT_BYTES
from cache.rules import HOUR_SECONDS
from cache.warmth import Billed, Pause, Warmth
from gateway.dialects.refresh import can_refresh
from gateway.ledger.record import UsageRecord
from gateway.pipeline.origin import Result
from gateway.pipeline.request import RequestContext

RESULT_BYTES = 16_000
"""About what an answered request holds in memory, beside its text and its answer's."""


class KeepWarm:
    def __init__(self, warmth: Warmth[Result], refresh: Callable[[Result], Awaitable[bool]]) -> None:
        """`refresh` sends an answered prompt again, and says whether that worked."""
        self._warmth = warmth
        self._refresh = refresh
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at: float | None = None
        self._sending: set[asyncio.Task[None]] = set()

    def resumed(self, request: RequestContext) -> None:
        if self._warmth:
            turn = request.match.turn
            shared_size = turn.prompt.ends[request.match.shared]
            self._warmth.resume(turn.conversation, shared_size, turn.chain[:-LOOKBACK_SEGMENTS:-1], time.monotonic())

    def answered(self, result: Result) -> None:
        request, prediction, price = result.plan.request, result.plan.prediction, result.plan.profile.price
        if not (request.policy.config.cache.keep_warm and prediction.cache_id.rules.keeps == "breakpoints"):
            return
        usage, transfer = result.attempt.usage, result.transfer
        kept, prompt_tokens = (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0), usage.prompt_tokens or 0
        if not (kept and prediction.marks and price.tiers and will_go_on(request.match)):
            return
        entry = Entry.of(request.match, prediction, price.rates(prompt_tokens))
        self._warmth.keep(
            request.match.turn.conversation,
            replace(entry, tokens=kept, prompt_tokens=prompt_tokens),
            _billed(usage, entry.short_seconds),
            transfer.sent_at,
            result if can_refresh(transfer.upstream_request) else None,
            _size_bytes(result),
        )
        self._set_timer()

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)

    def _set_timer(self) -> None:
        if (at := self._warmth.next_due) is not None and at != self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = asyncio.get_running_loop().call_later(at - time.monotonic(), self._wake), at

    def _wake(self) -> None:
        self._timer_at = None
        for pause, result in self._warmth.due(time.monotonic()):
            task = asyncio.create_task(self._send(pause, result))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)
        self._set_timer()

    async def _send(self, pause: Pause[Result], result: Result) -> None:
        if not await self._refresh(result):
            self._warmth.note_lost(pause)


def _billed(usage: UsageRecord, short_seconds: float) -> Billed:
    """The bill says how long an entry lasts: a proxy may have dropped what was asked for."""
    read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    for_12_hours = usage.cache_write_12h_tokens or 0
    if not written:
        return Billed(read, None)
    if written > (usage.cache_write_1h_tokens or 0) + for_12_hours:
        return Billed(read, short_seconds)
    return Billed(read, 12 * HOUR_SECONDS if for_12_hours == written else HOUR_SECONDS)


def _size_bytes(result: Result) -> int:
    """The prompt is held three times: as it came, as segments, and as it was sent."""
    parsed, transfer = result.plan.request.parsed, result.transfer
    prompt_bytes = parsed.size_bytes + parsed.prompt.size + len(transfer.upstream_request.body)
    answer_bytes = len(transfer.unsent) + transfer.reader.output_bytes
    return RESULT_BYTES + prompt_bytes + SEGMENT_BYTES * len(parsed.prompt.segments) + answer_bytes
