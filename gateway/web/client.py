"""The client's side of an inference request over raw ASGI: its answer going out, and noticing when it has gone."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from urllib.parse import quote

import msgspec
from starlette.types import Receive, Send

from gateway.access import Headers
from gateway.dialects.base import Dialect
from gateway.dialects.headers import for_client
from gateway.dialects.reader import Reader
from gateway.failures import Failure
from gateway.ledger.record import AttemptRecord, Record
from gateway.web.body import read_body
from gateway.web.body_memory import BodyClaim
from gateway.web.connection import Line
from gateway.web.errors import retry_advice

QUIET_SECONDS = 10.0
"""A stream's headers wait this long for a first event, and its connection is never silent for much longer."""
STALL_SECONDS = 120.0
"""A client that reads nothing for this long has gone."""

_LEFT_OUT, _LOWERED = "x-stoker-left-out", "x-stoker-budget-max-tokens"
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class AsgiClient:
    """Implements the pipeline's `Client`, which says what each method is for."""

    def __init__(
        self, headers: Headers, dialect: Dialect, receive: Receive, send: Send, claim: BodyClaim, line: Line
    ) -> None:
        self.has_left = False
        self._claim, self._line = claim, line
        self._request_headers, self._dialect = headers, dialect
        self._receive, self._send = receive, send
        self._headers: dict[str, str] = {}
        """Stoker's own, as far as they are known. A stream sends them as they stand at its first write."""
        self._backends_headers: dict[str, dict[str, str]] = {}
        """What each backend's latest attempt gave to pass on."""
        self._backend = ""
        """The one whose answer or refusal would go out now."""
        self._is_stream = self._has_started = self._is_writing = False
        self._writes = 0
        self._reader: Reader | None = None
        """Of the answer that has begun to go out."""
        self._watched: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._keep_alive: asyncio.Task[None] | None = None

    @property
    def has_content(self) -> bool:
        return self._reader is not None

    async def body(self) -> bytes:
        return await read_body(self._request_headers, self._receive, self._claim, self._line)

    def watch(self, record: Record, stream: bool) -> None:
        self._watched, self._is_stream = asyncio.current_task(), stream
        self._line.watch(self._leave)
        if stream:
            self._headers = _about_request(record)
            self._timer = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._check_silence, 0, 0.0)

    def unwatch(self) -> None:
        self._line.unwatch(self._leave)
        for pending in (self._timer, self._keep_alive):
            if pending:
                pending.cancel()
        self._watched = self._timer = self._keep_alive = None  # they refer back here, and would keep the body alive

    def expect(self, attempt: AttemptRecord) -> None:
        self._headers.pop(_LEFT_OUT, None)
        self._headers.pop(_LOWERED, None)
        self._headers |= _about_changes(attempt)
        self._backend = attempt.backend
        self._backends_headers.pop(attempt.backend, None)

    def note_headers(self, backend: str, headers: Mapping[str, str]) -> None:
        self._backends_headers[backend] = for_client(headers)

    async def write(self, events: bytes, reader: Reader, backend: str) -> None:
        self._reader = reader
        if self._has_started and not self._is_writing and events and self._line.send_at_once(events):
            self._writes += 1
        else:
            self._headers["x-stoker-backend"] = backend
            await self._write_events(events)

    async def finish(self, record: Record, unsent: bytes) -> None:
        self._headers = _about_request(record) | _about_answer(record)
        self._backend = record.backend or ""
        if self._is_stream:
            await self._write_events(unsent, is_last=True)
        else:
            await self._respond(200, unsent, record)

    async def refuse(self, record: Record, failure: Failure) -> None:
        if self._has_started:
            await self._write_events(self._dialect.error_event(failure, self._reader), is_last=True)
        else:
            self._headers = _about_request(record) | retry_advice(failure)
            await self._respond(failure.status, msgspec.json.encode(self._dialect.error_body(failure)), record)

    async def _respond(self, status: int, body: bytes, record: Record) -> None:
        cost_usd = f"{record.cost_usd:.12f}".rstrip("0").rstrip(".")
        headers = {"content-type": "application/json", "content-length": str(len(body)), "x-stoker-cost-usd": cost_usd}
        await self._start(status, headers)
        await self._send({"type": "http.response.body", "body": body})

    async def _write_events(self, events: bytes, is_last: bool = False) -> None:
        self._writes += 1
        self._is_writing = True
        if not self._has_started:
            await self._start(200, _STREAM_HEADERS)
        await self._send({"type": "http.response.body", "body": events, "more_body": not is_last})
        self._is_writing = False

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        self._has_started = True
        headers = self._backends_headers.get(self._backend, {}) | headers | self._headers
        encoded = list(zip(map(str.encode, headers), map(str.encode, headers.values()), strict=True))
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    def _leave(self, _: object = None) -> None:
        if self._watched and not self.has_left:
            self.has_left = True
            self._watched.cancel()

    def _check_silence(self, writes_before: int, blocked_seconds: float) -> None:
        """If nothing was written since the last check, either the upstream is slow or the client is not reading."""
        loop, is_silent = asyncio.get_running_loop(), self._writes == writes_before
        blocked_seconds = blocked_seconds + QUIET_SECONDS / 2 if is_silent and self._is_writing else 0.0
        if blocked_seconds >= STALL_SECONDS:
            self._leave()
            return
        if is_silent and not self._is_writing:
            self._keep_alive = loop.create_task(self._write_events(self._dialect.keep_alive(self._request_headers)))
        self._timer = loop.call_later(QUIET_SECONDS / 2, self._check_silence, self._writes, blocked_seconds)


def _about_request(record: Record) -> dict[str, str]:
    headers = {"x-stoker-request-id": record.id, **(_about_changes(answer) if (answer := record.answer) else {})}
    return headers | {"x-stoker-shape": record.shape} if record.shape else headers


def _about_changes(attempt: AttemptRecord) -> dict[str, str]:
    headers = {_LEFT_OUT: ", ".join(map(quote, attempt.left_out))} if attempt.left_out else {}
    return headers | {_LOWERED: str(attempt.budget_max_tokens)} if attempt.budget_max_tokens else headers


def _about_answer(record: Record) -> dict[str, str]:
    headers, answer = {"x-stoker-backend": record.backend or ""}, record.answer
    if record.example and answer:
        headers["x-stoker-seconds"] = f"{answer.seconds:.4f}"
    if record.agreement:
        headers["x-stoker-agreement"] = record.agreement.outcome
        headers["x-stoker-audit-chance"] = f"{record.agreement.audit_chance:.6g}"
        if record.agreement.matched is not None:
            headers["x-stoker-audit-matched"] = str(record.agreement.matched).lower()
    if answer and (judgement := answer.judgement) and judgement.is_rejection:
        headers |= {"x-stoker-verdict": "rejected", "x-stoker-rejected-by": judgement.rejected_by or "audit"}
    if record.verdict_source:
        headers["x-stoker-verdict-source"] = record.verdict_source
    return headers
