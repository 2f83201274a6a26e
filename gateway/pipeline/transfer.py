"""Sending a request to a backend, and reading its answer whole or relaying it as a stream."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from backends.interface import (
    BackendError,
    CannotBeSent,
    NotSent,
    Outgoing,
    Prefixes,
    QueueFull,
    RateLimited,
    Response,
    StaleConnection,
    TimedOut,
)
from backends.threads import LARGE_BODY_BYTES
from backends.translated import Translated
from gateway.dialects.base import UpstreamRequest
from gateway.dialects.headers import for_backend
from gateway.dialects.reader import Reader
from gateway.dialects.upstream_errors import failure_from
from gateway.failures import Declined, Failure, Kind, NeedsWorkaround
from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.ranker import AttemptPlan
from gateway.pipeline.sink import Sink
from gateway.pipeline.snapshots import flow_of
from routing.decision import StreamHold
from routing.speed import EngineClock

MAX_ANSWER_BYTES = 256 * 2**20
MAX_HELD_BYTES = 32 * 2**20
MAX_QUEUED_COPY_BYTES = 2**20
"""A queued request keeps the client's body. A larger copy than this for the backend is made again in its turn."""
LINGER_SECONDS = 0.05
"""After a stream's last event, the wait for its connection to end cleanly, so that it can be used again."""

PROMPT_MARGIN = 1.15
"""The prompt's size is an estimate."""
_CALL_BYTES = 100
"""About what a call takes beside its name and arguments."""
_OPENING_PIECES = 16
_CALL_OPENINGS = ("<", "{", "[")
_KINDS: dict[type[BackendError], Kind] = {QueueFull: "overloaded", NotSent: "unavailable", TimedOut: "timeout"}


class Transfer:
    """Its public attributes say how far it got, however `run` ended."""

    def __init__(
        self,
        plan: AttemptPlan,
        sent: UpstreamRequest,
        build: Callable[[], Awaitable[UpstreamRequest]],
        clock: EngineClock,
        has_begun: asyncio.Event,
    ) -> None:
        """`build` is what made `sent`. `has_begun` is set at a stream's first real event."""
        self.upstream_request = sent
        self.reader = sent.reader
        self.headers: Mapping[str, str] = {}
        self.sent_at = 0.0
        """When its wait for a slot was over. Zero if it never was."""
        self.seconds = self.engine_seconds = 0.0
        self.first_token_seconds: float | None = None
        self.may_be_billed = False
        self.was_abandoned = False
        """Stoker hung up, for the client's leaving or a timeout, so the model may have gone on."""
        self.is_released = False
        """It has been allowed to go out as it comes, so it stands whatever the checks say."""
        self.unsent = b""
        """What the client has yet to be sent: all of a plain or held answer, else the end of the stream."""
        self._plan, self._build = plan, build
        self._clock, self._clock_mark = clock, 0.0
        self._has_begun = has_begun

    async def run(self, sink: Sink | None, may_be_too_long: bool) -> None:
        plan, translator, response = self._plan, self.upstream_request.translator, None
        stream_to = sink if plan.request.parsed.stream else None
        may_be_cut = may_be_too_long and not plan.capabilities.supports.get("own_api")
        hold = "everything" if may_be_cut else plan.candidate.hold  # a stream's counts come last
        try:
            response = await plan.backend.send(self._outgoing(stream_to is not None, may_be_too_long))
            self.headers = response.headers
            if sink:
                sink.note_headers(plan.profile.name, response.headers)
            if response.status != 200:
                self.may_be_billed = False
                raise failure_from(response.status, await read_all(response), response.retry_after_seconds)
            if translator:
                response = Translated(response, translator)
            if stream_to:
                # In a task of its own, each token wakes only the relay, and not every step that waits for it.
                await asyncio.create_task(self._relay(response, stream_to, hold))
            else:
                body = await read_all(response)
                self.unsent = await off_the_loop_if_large(len(body), self.reader.whole, body)
        except asyncio.CancelledError:
            self.was_abandoned = True
            raise
        except BackendError as error:
            self.was_abandoned = isinstance(error, TimedOut)
            self.may_be_billed &= not isinstance(error, NotSent)
            raise failure_of(error) from None
        finally:
            if response:
                response.close()
            if self.sent_at:
                now = time.monotonic()
                self.seconds, self.engine_seconds = now - self.sent_at, self._clock.stop(self._clock_mark, now)

    def drop_body(self) -> None:
        self.upstream_request = replace(self.upstream_request, body=b"")

    async def remake_body(self) -> bytes:
        self.upstream_request = replace(self.upstream_request, body=(await self._build()).body)
        return self.upstream_request.body

    def _outgoing(self, stream: bool, may_be_too_long: bool) -> Outgoing:
        plan, sent = self._plan, self.upstream_request
        return Outgoing(
            endpoint=sent.endpoint,
            body=sent.body,
            stream=stream,
            replica=plan.replica,
            headers={**for_backend(plan.capabilities.server, plan.request.caller.headers), **sent.headers},
            context_tokens=_context_tokens(plan),
            on_sent=self._on_sent,
            needs_new_connection="new_connection" in plan.workarounds,
            may_be_too_long=may_be_too_long,
            flow=flow_of(plan.request),
            prefixes=_prefixes(plan, sent) if plan.prediction.cache_id.holds else None,
            choices=plan.request.parsed.choices,
            source=self if len(sent.body) > MAX_QUEUED_COPY_BYTES else None,
        )

    def _on_sent(self) -> None:
        self.may_be_billed, self.sent_at = True, time.monotonic()
        self._clock_mark = self._clock.start(self.sent_at)

    async def _relay(self, response: Response, sink: Sink, hold: StreamHold) -> None:
        reader, backend = self.reader, self._plan.profile.name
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
            is_small = len(chunk) < LARGE_BODY_BYTES  # as a token is, for which a coroutine is a large part of the cost
            unsent += reader.feed(chunk) if is_small else await off_the_loop_if_large(len(chunk), reader.feed, chunk)
            if reader.failure:
                if sink.has_content and unsent:
                    await sink.write(bytes(unsent), reader, backend)
                self.may_be_billed = reader.began or reader.usage.prompt_tokens is not None
                raise reader.failure
            if reader.began and self.first_token_seconds is None:
                response.began()
                self._has_begun.set()
                self.first_token_seconds = time.monotonic() - self.sent_at
            self.is_released = self.is_released or self._may_go_out(hold) or len(unsent) > MAX_HELD_BYTES
            if self.is_released and unsent and not reader.ended:
                await sink.write(bytes(unsent), reader, backend)
                unsent.clear()
        if reader.ended:
            with suppress(TimeoutError, BackendError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await response.read()
        ending_bytes = reader.output_bytes + _CALL_BYTES * len(reader.transcript.calls)  # some dialects repeat it all
        self.unsent = bytes(unsent) + await off_the_loop_if_large(ending_bytes, reader.finish)

    def _may_go_out(self, hold: StreamHold) -> bool:
        """A call to a deferred tool that was not shown is a guess, so it waits for the checks."""
        deferral = self._plan.request.deferral
        return _may_release(hold, self.reader) and not (deferral and deferral.guessed_at(self.reader.transcript))


def failure_of(error: BackendError) -> Failure:
    if isinstance(error, CannotBeSent):
        return Declined(str(error))
    if isinstance(error, RateLimited):
        return Failure("rate_limited", str(error), retry_after_seconds=error.retry_after_seconds)
    if isinstance(error, StaleConnection):
        return NeedsWorkaround(("new_connection",), str(error), "upstream_error")
    kind: Kind = next((kind for cause, kind in _KINDS.items() if isinstance(error, cause)), "upstream_error")
    return Failure(kind, str(error))


async def read_all(response: Response) -> bytes:
    parts, size = [], 0
    while part := await response.read():
        parts.append(part)
        if (size := size + len(part)) > MAX_ANSWER_BYTES:
            raise Failure("upstream_error", f"its answer is over {MAX_ANSWER_BYTES >> 20} MiB")
    return b"".join(parts)


def _may_release(hold: StreamHold, reader: Reader) -> bool:
    """Whether a stream, as far as it has come, may start to go out."""
    said = reader.transcript
    if hold == "nothing":  # but an answer that ends with no output at all can still be withdrawn
        return reader.began and (reader.output_bytes > 0 or said.has_other_content or not reader.finished)
    if hold == "tool_calls":  # text that opens like a call may be one that the engine failed to parse
        first_pieces = "".join(said.text[:_OPENING_PIECES])
        opening, is_thinking = first_pieces.lstrip(), reader.output_bytes > len(first_pieces)
        return not said.calls and (not opening.startswith(_CALL_OPENINGS) if opening else is_thinking)
    return False


def _prefixes(plan: AttemptPlan, sent: UpstreamRequest) -> Prefixes:
    match = plan.request.match
    turn, earlier, difference = match.turn, match.earlier_turn, match.difference
    may_go_on = sent.endpoint == "chat/completions" and not plan.request.caller.is_batch
    sizes = dict(zip(turn.chain[1:], turn.prompt.ends[1:], strict=True))
    if not (earlier and difference and difference.at >= plan.prediction.held):
        return Prefixes(sizes, may_go_on)
    # Two conversations can differ only in their instructions. An edited one has also grown.
    is_edited = match.continues and len(earlier.chain) < len(turn.chain)
    near_miss = earlier.chain[difference.at + 1], turn.prompt.ends[difference.at] + difference.shared_bytes
    return Prefixes(sizes, may_go_on, earlier.chain[-1] if is_edited else None, near_miss)


def _context_tokens(plan: AttemptPlan) -> int:
    """What it is expected to take of a context that the engine's slots share, if it writes twice the usual."""
    if "run_alone" in plan.workarounds:
        return plan.capabilities.context or 0
    return round(plan.candidate.prompt_tokens * PROMPT_MARGIN) + 2 * plan.candidate.output_tokens
