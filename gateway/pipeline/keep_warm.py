"""Refreshing an idle conversation's paid cache just before it expires, while that is expected to pay."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cache.breakpoints import will_go_on
from cache.warmth import MAX_REFRESHES, ResumeRates
from gateway.pipeline.origin import Result
from gateway.pipeline.request import RequestContext

MAX_CONVERSATIONS = 32
"""Each keeps its last request in memory."""
AT_SHARE_OF_LIFETIME = 0.9


@dataclass(slots=True)
class _Idle:
    task: asyncio.Task[None] | None = None
    lifetimes: int = 0


class KeepWarm:
    def __init__(self, refresh: Callable[[Result], Awaitable[bool]]) -> None:
        """`refresh` sends an answered prompt again, and says whether that worked."""
        self._refresh = refresh
        self._resume_rates = ResumeRates()
        self._idle: dict[str, _Idle] = {}

    def resumed(self, request: RequestContext) -> None:
        if idle := self._stop(request.match.turn.conversation):
            self._resume_rates.returned(idle.lifetimes)

    def answered(self, result: Result) -> None:
        request, prediction = result.plan.request, result.plan.prediction
        if not (request.policy.config.cache.keep_warm and prediction.cache_id.rules.keeps == "breakpoints"):
            return
        if prediction.marks and result.plan.profile.price.tiers and will_go_on(request.match):
            conversation = request.match.turn.conversation
            self._stop(conversation)
            idle = self._idle[conversation] = _Idle()
            idle.task = asyncio.create_task(self._refresh_while_it_pays(idle, result))
            if len(self._idle) > MAX_CONVERSATIONS:
                self._stop(next(iter(self._idle)))

    async def close(self) -> None:
        stopped = [self._stop(conversation) for conversation in list(self._idle)]
        await asyncio.gather(*(idle.task for idle in stopped if idle and idle.task), return_exceptions=True)

    async def _refresh_while_it_pays(self, idle: _Idle, result: Result) -> None:
        usage = result.attempt.usage
        rates = result.plan.profile.price.rates(usage.prompt_tokens or 0)
        kept = (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
        read_usd = kept * rates.cache_read + max((usage.prompt_tokens or 0) - kept, 0) * rates.input
        rewrite_usd = kept * (rates.cache_write - rates.cache_read) + read_usd
        lifetime_seconds = min(result.plan.prediction.marks.values())
        interval_seconds = lifetime_seconds * AT_SHARE_OF_LIFETIME
        due, is_warm = result.transfer.sent_at, True
        # The loop outlasts the refreshes, to learn how often conversations resume later than that.
        while idle.lifetimes < MAX_REFRESHES:
            due += interval_seconds
            await asyncio.sleep(due - time.monotonic())
            is_warm = is_warm and self._resume_rates.is_worth_refreshing(idle.lifetimes, read_usd, rewrite_usd)
            idle.lifetimes += 1
            self._resume_rates.reached(idle.lifetimes)
            expires_at = due - interval_seconds + lifetime_seconds
            is_warm = is_warm and time.monotonic() < expires_at and await self._refresh(result)

    def _stop(self, conversation: str) -> _Idle | None:
        idle = self._idle.pop(conversation, None)
        if idle and idle.task:
            idle.task.cancel()
        return idle
