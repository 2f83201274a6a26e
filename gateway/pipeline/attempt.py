"""One try on one backend: send, read the answer, and work out what it cost."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from backends.interface import Backend, BackendError, NotSent, Outgoing, QueueFull, RateLimited, Response, TimedOut
from cache.forecast import Outlook
from cache.prompt import BYTES_PER_TOKEN
from gateway.dialects.base import Passage
from gateway.dialects.reader import Reader
from gateway.dialects.upstream_errors import failure_from
from gateway.failures import Failure, Kind, Remedy
from gateway.ledger.budgets import Hold
from gateway.ledger.record import AttemptRecord
from gateway.pipeline.client import Client
from routing.allowance import PROMPT_MARGIN
from routing.config import UserCheck
from routing.decision import Candidate
from routing.inputs import Profile
from routing.price import Usage
from routing.speed import EngineClock, Timing

MAX_ANSWER_BYTES = 256 * 2**20
MAX_HELD_BYTES = 32 * 2**20
LINGER_SECONDS = 0.05
"""After a stream's last event, the wait for its connection to end cleanly, so that it can be used again."""

MayRelease = Callable[[Reader], bool]
"""Whether a stream, as far as it has come, may go out to the client."""

_KINDS: dict[type[BackendError], Kind] = {QueueFull: "overloaded", NotSent: "unavailable", TimedOut: "timeout"}


def failure_of(error: BackendError) -> Failure:
    if isinstance(error, RateLimited):
        return Failure("rate_limited", str(error), retry_after_seconds=error.retry_after_seconds)
    kind: Kind = next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), "upstream_error")
    return Failure(kind, str(error))


class Attempt:
    def __init__(self, backend: Backend, profile: Profile, candidate: Candidate, outlook: Outlook, reason: str) -> None:
        self.backend = backend
        self.profile = profile
        self.candidate = candidate
        self.outlook = outlook
        self.record = AttemptRecord(profile.name, profile.model, profile.local, outlook.site.replica, reason)
        self.has_fallback = False
        self.remedies: frozenset[Remedy] = frozenset()
        self.hold: Hold | None = None
        self.is_limited = False
        """Its length is limited by the client or a budget, rather than by the backend's room."""
        self.repairs: list[str] = []
        self.passage: Passage | None = None
        self.has_begun = asyncio.Event()
        """Its answer has begun, or never will."""
        self.is_released = False
        """The answer is the client's, whatever the checks say."""
        self.unsent = b""
        """What the client has yet to be sent: all of a plain or held answer, else the end of the stream."""
        self.late_checks: list[UserCheck] = []
        self.timing: Timing | None = None
        self.is_charged = self._may_be_billed = False
        self.sent_at = self._clock_mark = 0.0

    @property
    def was_cut_short(self) -> bool:
        reason = self.passage.reader.transcript.finish_reason if self.passage else None
        return reason == "content_filter" or (reason == "length" and self.is_limited)

    @property
    def merit(self) -> tuple[int, float]:
        """For choosing among rejected answers."""
        return self.record.judgement.checks_passed if self.record.judgement else 0, self.candidate.p_accepted

    async def send(
        self, passage: Passage, clock: EngineClock, stream_to: Client | None, may_release: MayRelease = bool
    ) -> None:
        self.passage, self._clock, response = passage, clock, None
        request = Outgoing(
            passage.endpoint,
            passage.body,
            stream_to is not None,
            self.record.replica,
            passage.headers,
            self._context_tokens,
            self._sent,
        )
        try:
            response = await self.backend.send(request)
            if response.status != 200:
                self._may_be_billed = False
                raise failure_from(response.status, await all_of(response), response.retry_after_seconds)
            if stream_to:
                await self._relay(passage.reader, response, stream_to, may_release)
            else:
                self.unsent = passage.reader.whole(await all_of(response))
        except BackendError as error:
            self._may_be_billed &= not isinstance(error, NotSent)
            raise failure_of(error) from None
        finally:
            self.record.answer_id = (passage.reader.answer_id or "")[:200].replace("\0", "") or None
            if response:
                response.close()
            if self.sent_at:
                now = time.monotonic()
                self.record.seconds, self.record.engine_seconds = now - self.sent_at, clock.stop(self._clock_mark, now)

    def price(self) -> None:
        """Fill in the record's usage and cost. What a provider may bill but did not report is estimated."""
        if not (self.passage and self._may_be_billed):
            return
        record, reader = self.record, self.passage.reader
        record.usage = usage = reader.usage
        record.drafts = reader.drafts
        if usage.prompt_tokens is None or usage.completion_tokens is None or not reader.finished:
            record.cost_basis = "estimated"
            record.usage = usage = self._completed(usage, reader.output_bytes)
        record.cost_usd = self.profile.price.cost_usd(usage, record.engine_seconds)
        if reader.finished:
            uncached = (usage.prompt_tokens or 0) - (usage.cached_tokens or 0)
            prefill = record.first_token_seconds if reader.prefill_seconds is None else reader.prefill_seconds
            output = usage.completion_tokens or 0
            self.timing = Timing(uncached, output, record.seconds, record.engine_seconds, prefill, reader.drafts)

    @property
    def _context_tokens(self) -> int:
        if "run_alone" in self.remedies:
            return self.backend.abilities.context or 0
        return round(self.candidate.prompt_tokens * PROMPT_MARGIN) + 2 * self.candidate.output_tokens

    def _sent(self) -> None:
        self._may_be_billed, self.sent_at = True, time.monotonic()
        self._clock_mark = self._clock.start(self.sent_at)

    async def _relay(self, reader: Reader, response: Response, client: Client, may_release: MayRelease) -> None:
        unsent = bytearray()
        while not reader.ended:
            try:
                chunk = await response.read()
            except BackendError:
                if not reader.finished:
                    raise
                break  # only the usage is lost
            if not chunk:
                break
            unsent += reader.feed(chunk)
            if reader.failure:
                if client.has_content and unsent:
                    await client.write(bytes(unsent), reader, self.record)
                self._may_be_billed = reader.began or reader.usage.prompt_tokens is not None
                raise reader.failure
            if reader.began and self.record.first_token_seconds is None:
                response.began()
                self.has_begun.set()
                self.record.first_token_seconds = time.monotonic() - self.sent_at
            self.is_released = self.is_released or may_release(reader) or len(unsent) > MAX_HELD_BYTES
            if self.is_released and unsent and not reader.ended:
                await client.write(bytes(unsent), reader, self.record)
                unsent.clear()
        if reader.ended:
            with suppress(TimeoutError, BackendError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await response.read()
        self.unsent = bytes(unsent) + reader.finish()

    def _completed(self, usage: Usage, output_bytes: int) -> Usage:
        seen = -(-output_bytes // BYTES_PER_TOKEN)
        return msgspec.structs.replace(
            usage,
            prompt_tokens=self.candidate.prompt_tokens if usage.prompt_tokens is None else usage.prompt_tokens,
            completion_tokens=max(usage.completion_tokens or 0, seen),
        )


async def all_of(response: Response) -> bytes:
    parts, size = [], 0
    while part := await response.read():
        parts.append(part)
        if (size := size + len(part)) > MAX_ANSWER_BYTES:
            raise Failure("upstream_error", f"its answer is over {MAX_ANSWER_BYTES >> 20} MiB")
    return b"".join(parts)
