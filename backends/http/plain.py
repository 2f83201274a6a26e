"""Plain HTTP/1.1 on httptools. With aiohttp, a quarter of a small request's CPU went into the client."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Mapping

import httptools

from backends.http.exchange import STALE_WITHIN_SECONDS, Target
from backends.interface import BackendError, NotSent

IDLE_SECONDS = 15.0
PAUSE_BYTES = 128 * 1024
"""With this much unread, reading stops, so that a slow client slows the engine rather than filling our memory."""
MAX_HEAD_BYTES = 256 * 1024


class _Answer:
    def __init__(self, line: _Line) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.received_bytes = 0
        self.line: _Line | None = line
        """None once the answer is whole or has broken off."""
        self._unread = bytearray()
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None

    def take(self) -> bytes | None:
        if self._unread:
            data, self._unread = bytes(self._unread), bytearray()
            if self.line and len(data) > PAUSE_BYTES:
                self.line.transport.resume_reading()
            return data
        if self._error:
            raise self._error
        return None if self.line else b""

    async def wait(self) -> bytes:
        while (data := self.take()) is None:
            await self._news()
        return data

    async def head(self) -> None:
        while not self.status:
            self.take()
            await self._news()

    def fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.close()

    def close(self) -> None:
        if line := self.line:
            self.line = line.answer = None
            line.transport.abort()
        self.wake()

    def add(self, data: bytes) -> None:
        self._unread += data
        if self.line and len(self._unread) > PAUSE_BYTES:
            self.line.transport.pause_reading()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _news(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter


class _Line(asyncio.Protocol):
    """One connection. The `on_` methods are the parser's callbacks."""

    transport: asyncio.Transport

    def __init__(self, host: str, pool: dict[_Line, float] | None) -> None:
        self.answer: _Answer | None = None
        self._host, self._pool = host, pool
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        if (answer := self.answer) is None:
            return self._hang_up()  # such as a 408, sent to an idle connection
        answer.received_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._hang_up("sent a malformed answer" if answer.status else "answered with something that is not HTTP")
        if not answer.status and answer.received_bytes > MAX_HEAD_BYTES:
            self._hang_up("sent endless headers")
        return answer.wake()

    def connection_lost(self, exc: Exception | None) -> None:
        answer = self.answer
        if answer and answer.status and not (exc or answer.headers.keys() & {"content-length", "transfer-encoding"}):
            answer.close()  # an answer of no stated length ends with its connection
        self._hang_up()
        del self._parser  # it refers back here

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.answer:
            self.answer.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if self.answer and (status := self._parser.get_status_code()) >= 200:
            self.answer.status = status

    def on_body(self, data: bytes) -> None:
        if self.answer:
            self.answer.add(data)

    def on_message_complete(self) -> None:
        if (answer := self.answer) is None or not answer.status:
            return
        answer.line = self.answer = None
        if self._pool is not None and self._parser.should_keep_alive() and not self.transport.get_write_buffer_size():
            self.transport.resume_reading()
            self._pool[self] = asyncio.get_running_loop().time()
        else:
            self.transport.abort()

    def _hang_up(self, why: str = "closed the connection before its answer was complete") -> None:
        if self._pool:
            self._pool.pop(self, None)
        if self.answer:
            self.answer.fail(BackendError(f"{self._host} {why}"))
        self.transport.abort()


class PlainClient:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pools: defaultdict[str, dict[_Line, float]] = defaultdict(dict)
        """By host: idle connections, with when they fell idle."""
        self._sweeper = self._loop.call_later(IDLE_SECONDS, self._sweep)

    async def send(
        self, target: Target, body: bytes | None, headers: Mapping[str, str], connect_seconds: float, reuse: bool
    ) -> _Answer:
        request, pool = _request(target, body, headers, reuse), self._pools[target.host]
        while True:
            was_idle, started = reuse and bool(pool), self._loop.time()
            line = pool.popitem()[0] if was_idle else await self._connect(target, connect_seconds, reuse)
            answer = line.answer = _Answer(line)
            try:
                if line.transport.is_closing():
                    raise BackendError(f"{target.host} closed the connection before it was asked anything")
                line.transport.writelines(request)
                await answer.head()
                return answer
            except BaseException as error:
                answer.close()
                is_stale = was_idle and not answer.received_bytes and self._loop.time() - started < STALE_WITHIN_SECONDS
                if not (is_stale and isinstance(error, BackendError)):
                    raise
            reuse = False

    async def close(self) -> None:
        self._sweeper.cancel()
        self._close_idle(before=self._loop.time() + 1)

    async def _connect(self, target: Target, seconds: float, reuse: bool) -> _Line:
        line = _Line(target.host, self._pools[target.host] if reuse else None)
        try:
            async with asyncio.timeout(seconds):
                await self._loop.create_connection(lambda: line, target.url.raw_host or "", target.url.port or 80)
        except TimeoutError:
            raise NotSent(f"could not connect to {target.host} within `timeouts.connect`") from None
        except (OSError, UnicodeError):
            raise NotSent(f"could not connect to {target.host}") from None
        return line

    def _sweep(self) -> None:
        self._close_idle(before=self._loop.time() - IDLE_SECONDS)
        self._sweeper = self._loop.call_later(IDLE_SECONDS, self._sweep)

    def _close_idle(self, before: float) -> None:
        for pool in self._pools.values():
            for line in [line for line, idle_since in pool.items() if idle_since < before]:
                del pool[line]
                line.transport.abort()


def _request(target: Target, body: bytes | None, headers: Mapping[str, str], reuse: bool) -> list[bytes]:
    lines = [f"{name}: {value}" for name, value in headers.items()]
    if not "".join(lines).isprintable():
        raise NotSent(f"could not make a request for {target.host}: check the backend's `url` and `api_key`")
    lines += [f"Host: {target.url.host_port_subcomponent}", "Accept-Encoding: identity", "User-Agent: stoker"]
    lines += ["Connection: close"] * (not reuse) + ([] if body is None else [f"Content-Length: {len(body)}"])
    head = "\r\n".join([f"{'GET' if body is None else 'POST'} {target.url.raw_path_qs} HTTP/1.1", *lines, "\r\n"])
    return [head.encode(), body] if body else [head.encode()]
