"""Refreshing an idle conversation's paid cache just before it expires, while that is expected to pay."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cache.breakpoints import will_go_on
from cache.warmth import MAX_REFRESHES, Returns
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.exchange import Exchange

MAX_CONVERSATIONS = 32
"""Each keeps its last request in memory."""
AT_SHARE_OF_LIFETIME = 0.9


@dataclass(slots=True)
class _Idle:
    task: asyncio.Task[None] | None = None
    lifetimes: int = 0


class KeepWarm:
    def __init__(self, refresh: Callable[[Exchange, Attempt], Awaitable[bool]]) -> None:
        """`refresh` sends an attempt's prompt again, and says whether that worked."""
        self._refresh = refresh
        self._returns = Returns()
        self._idle: dict[str, _Idle] = {}

    def resumed(self, exchange: Exchange) -> None:
        if idle := self._stop(exchange.sighting.turn.conversation):
            self._returns.returned(idle.lifetimes)

    def answered(self, exchange: Exchange, attempt: Attempt) -> None:
        outlook = attempt.outlook
        if not (exchange.policy.config.cache.keep_warm and outlook.site.rules.keeps == "breakpoints"):
            return
        if outlook.marks and attempt.profile.price.tiers and will_go_on(exchange.sighting):
            conversation = exchange.sighting.turn.conversation
            self._stop(conversation)
            idle = self._idle[conversation] = _Idle()
            idle.task = asyncio.create_task(self._tend(idle, exchange, attempt))
            if len(self._idle) > MAX_CONVERSATIONS:
                self._stop(next(iter(self._idle)))

    async def close(self) -> None:
        stopped = [self._stop(conversation) for conversation in list(self._idle)]
        await asyncio.gather(*(idle.task for idle in stopped if idle and idle.task), return_exceptions=True)

    async def _tend(self, idle: _Idle, exchange: Exchange, attempt: Attempt) -> None:
        usage = attempt.record.usage
        rates = attempt.profile.price.rates(usage.prompt_tokens or 0)
        kept = (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
        read_usd = kept * rates.cache_read + max((usage.prompt_tokens or 0) - kept, 0) * rates.input
        rewrite_usd = kept * (rates.cache_write - rates.cache_read) + read_usd
        interval_seconds = min(attempt.outlook.marks.values()) * AT_SHARE_OF_LIFETIME
        due, is_warm = attempt.sent_at, True
        # The watch goes on after the refreshes stop: whether conversations come back late is still worth learning.
        while idle.lifetimes < MAX_REFRESHES:
            due += interval_seconds
            await asyncio.sleep(due - time.monotonic())
            is_warm = is_warm and self._returns.is_worth_refreshing(idle.lifetimes, read_usd, rewrite_usd)
            idle.lifetimes += 1
            self._returns.reached(idle.lifetimes)
            is_warm = (
                is_warm and time.monotonic() < due + interval_seconds / 9 and await self._refresh(exchange, attempt)
            )

    def _stop(self, conversation: str) -> _Idle | None:
        idle = self._idle.pop(conversation, None)
        if idle and idle.task:
            idle.task.cancel()
        return idle
