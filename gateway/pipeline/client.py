"""The client's side of a request: its body in, the answer out, and noticing when it has gone."""

from __future__ import annotations

import asyncio
import math
from urllib.parse import quote

import msgspec
from starlette.types import Receive, Send

from gateway.access import Headers
from gateway.dialects.base import Dialect
from gateway.dialects.body import MAX_BODY_BYTES
from gateway.dialects.reader import Reader
from gateway.failures import Failure
from gateway.ledger.record import AttemptRecord, Record

QUIET_SECONDS = 10.0
"""A stream's headers wait this long for a first event, and its line is never silent for much longer."""
STALL_SECONDS = 120.0
"""A client that sends or reads nothing for this long has gone."""

_STREAM = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class Client:
    def __init__(self, headers: Headers, dialect: Dialect, receive: Receive, send: Send) -> None:
        self.headers = headers
        self.record: Record | None = None
        """What the response's headers are taken from."""
        self.has_left = False
        self._dialect = dialect
        self._source: Reader | None = None
        self._receive, self._send = receive, send
        self._answering: AttemptRecord | None = None
        self._is_open = False
        self._writes = 0
        self._is_writing = False
        self._watcher: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._keep_alive: asyncio.Task[None] | None = None

    @property
    def has_content(self) -> bool:
        """Part of an answer has gone out, so no other backend can take over."""
        return self._source is not None

    async def body(self) -> bytes:
        declared = int(self.headers.get(b"content-length", 0))
        if self.headers.get(b"content-encoding", b"identity") != b"identity":
            raise Failure("invalid_request", "Stoker does not take compressed request bodies.")
        parts, size = [], 0
        stalled = asyncio.get_running_loop().call_later(STALL_SECONDS, self._leave, asyncio.current_task())
        try:
            while max(declared, size) <= MAX_BODY_BYTES:
                message = await self._receive()
                if message["type"] == "http.disconnect":
                    raise Failure("invalid_request", "The request ended before its body did.")
                parts.append(message["body"])
                size += len(parts[-1])
                if not message["more_body"] and size <= MAX_BODY_BYTES:
                    return b"".join(parts)
        finally:
            stalled.cancel()
        raise Failure("too_large", f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB.")

    def watch(self, stream: bool) -> None:
        """Until `unwatch`: cancel this task if the client goes, and keep a stream's line alive."""
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        self._watcher = loop.create_task(self._await_leaving(task))
        if stream:
            self._timer = loop.call_later(QUIET_SECONDS, self._tick, task, 0, 0.0)

    def unwatch(self) -> None:
        for pending in (self._watcher, self._timer, self._keep_alive):
            if pending:
                pending.cancel()
        self._watcher = self._timer = self._keep_alive = None  # they refer back here, and would keep the body alive

    async def write(self, events: bytes, source: Reader, attempt: AttemptRecord) -> None:
        self._source, self._answering = source, attempt
        await self._write(events)

    async def finish(self, unsent: bytes, attempt: AttemptRecord | None = None) -> None:
        """Send a plain answer, or the rest of a stream."""
        self._answering = attempt
        await (self._write(unsent, last=True) if self._timer else self._respond(200, unsent, {}))

    async def refuse(self, failure: Failure) -> None:
        """The one place where a failure becomes HTTP."""
        if self._is_open:
            return await self._write(self._dialect.error_event(failure, self._source), last=True)
        advice = {"x-should-retry": "false"} if failure.kind == "budget_spent" else {}
        if failure.retry_after_seconds is not None:
            advice["retry-after"] = str(math.ceil(failure.retry_after_seconds))
        return await self._respond(failure.status, msgspec.json.encode(self._dialect.error_body(failure)), advice)

    async def _respond(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        if self.record:
            headers["x-stoker-cost-usd"] = f"{self.record.cost_usd:.12f}".rstrip("0").rstrip(".")
        await self._start(status, {"content-type": "application/json", "content-length": str(len(body)), **headers})
        await self._send({"type": "http.response.body", "body": body})

    async def _start(self, status: int, headers: dict[str, str]) -> None:
        headers = headers | _about(self.record, self._answering) if self.record else headers
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def _write(self, events: bytes, last: bool = False) -> None:
        self._writes += 1
        self._is_writing = True
        if not self._is_open:
            self._is_open = True
            await self._start(200, _STREAM)
        await self._send({"type": "http.response.body", "body": events, "more_body": not last})
        self._is_writing = False

    async def _await_leaving(self, task: asyncio.Task[None] | None) -> None:
        await self._receive()  # after the body, the only message is the disconnect
        self._leave(task)

    def _leave(self, task: asyncio.Task[None] | None) -> None:
        if task and not self.has_left:
            self.has_left = True
            task.cancel()

    def _tick(self, task: asyncio.Task[None] | None, writes_then: int, blocked_seconds: float) -> None:
        loop = asyncio.get_running_loop()
        is_quiet = self._writes == writes_then
        blocked_seconds = blocked_seconds + QUIET_SECONDS / 2 if is_quiet and self._is_writing else 0.0
        if blocked_seconds >= STALL_SECONDS:
            return self._leave(task)
        if is_quiet and not self._is_writing:
            self._keep_alive = loop.create_task(self._write(self._dialect.keep_alive(self.headers)))
        self._timer = loop.call_later(QUIET_SECONDS / 2, self._tick, task, self._writes, blocked_seconds)
        return None


def _about(record: Record, answering: AttemptRecord | None) -> dict[str, str]:
    headers = {"x-stoker-request-id": record.id}
    if record.shape:
        headers["x-stoker-shape"] = record.shape
    if record.left_out:
        headers["x-stoker-left-out"] = ", ".join(map(quote, record.left_out))
    if answering:
        headers["x-stoker-backend"] = answering.backend
        if (judgement := answering.judgement) and judgement.is_rejection:
            headers |= {"x-stoker-verdict": "rejected", "x-stoker-rejected-by": judgement.rejected_by or "audit"}
    return headers
