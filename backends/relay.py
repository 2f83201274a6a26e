"""HTTP to an upstream: bytes out, bytes back, and every failure in the backends' own words."""

from __future__ import annotations

import asyncio
import ipaddress
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import aiohttp
import msgspec
from aiohttp.connector import Connection
from yarl import URL

from backends.config import Timeouts
from backends.interface import BackendError, NotSent, Response, TimedOut
from backends.retry_after import retry_after_seconds

# The first row that matches wins. The libraries' own messages are never shown: they quote URLs, credentials included.
_FAILURES: tuple[tuple[type[Exception], type[BackendError], str], ...] = (
    (aiohttp.ConnectionTimeoutError, NotSent, "could not connect to {host} within `timeouts.connect`"),
    (aiohttp.ClientProxyConnectionError, NotSent, "could not connect to the proxy for {host}"),
    (aiohttp.ClientHttpProxyError, NotSent, "the proxy refused to connect to {host}"),
    (aiohttp.ClientConnectorDNSError, NotSent, "could not connect to {host}: the name does not resolve"),
    (aiohttp.ClientSSLError, NotSent, "could not connect to {host}: its TLS handshake or certificate was refused"),
    (aiohttp.ClientConnectorError, NotSent, "could not connect to {host}"),
    (aiohttp.NonHttpUrlClientError, NotSent, "the backend's `url` must begin with http:// or https://"),
    (ValueError, NotSent, "could not make a request for {host}: check the backend's `url` and `api_key`"),
    (TimeoutError, TimedOut, "{host} did not answer within `timeouts.first_token`"),
    (aiohttp.ClientResponseError, BackendError, "{host} answered with something that is not HTTP"),
    (aiohttp.ClientError, BackendError, "{host} closed the connection before its answer was complete"),
    (aiohttp.http.HttpProcessingError, BackendError, "{host} sent a malformed answer"),
    (OSError, BackendError, "the connection to {host} broke"),
)
_FOREIGN_ERRORS = tuple(row[0] for row in _FAILURES)

# A connection that went stale in the pool fails within a round trip. After that, the request may have been billed.
_STALE_WITHIN_SECONDS = 1.0
_PLAIN_HEADERS = {"Content-Type": "application/json"}
_STREAM_HEADERS = {**_PLAIN_HEADERS, "Accept-Encoding": "identity"}  # a compressor would hold tokens back


def _translated(error: Exception, host: str) -> BackendError:
    return next(ours(text.format(host=host)) for theirs, ours, text in _FAILURES if isinstance(error, theirs))


@dataclass(frozen=True, slots=True)
class _Target:
    url: URL
    host: str
    proxy: str | None

    @classmethod
    def parse(cls, address: str) -> _Target:
        url = URL(address)
        name = url.host or ""
        host = f"{name}:{url.port}"
        is_direct = _is_loopback(name) or urllib.request.proxy_bypass(host)
        return cls(url, host, None if is_direct else urllib.request.getproxies().get(url.scheme))


def _is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    return address.is_loopback or address.is_unspecified


class _Pool(aiohttp.TCPConnector):
    """Keeps connections alive, and knows which tasks were last handed a used one."""

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._used: WeakSet[object] = WeakSet()
        self.reusing: WeakSet[object] = WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        task = asyncio.current_task()
        self.reusing.discard(task)
        connection = await super().connect(*args, **kwargs)
        if connection.protocol in self._used:
            self.reusing.add(task)
        else:
            self._used.add(connection.protocol)
        return connection


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout(total=None)
    )


class Relay:
    """The HTTP client that all backends share. Make it inside a running loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pool = _Pool()
        self._pooled = _session(self._pool)
        self._one_shot = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self._targets: dict[str, _Target] = {}

    async def close(self) -> None:
        await self._pooled.close()
        await self._one_shot.close()

    async def post(
        self,
        url: str,
        body: bytes,
        headers: Mapping[str, str],
        timeouts: Timeouts,
        *,
        reuse_connection: bool,
        stream: bool,
        on_close: Callable[[], None],
    ) -> Response:
        """Send JSON and wait for the answer's headers. `on_close` is called once, however the exchange ends."""
        deadline = self._loop.time() + timeouts.first_token
        headers = {**(_STREAM_HEADERS if stream else _PLAIN_HEADERS), **headers}
        try:
            target = self._target(url)
            try:
                async with asyncio.timeout_at(deadline):
                    answer = await self._send(target, body, headers, timeouts.connect, reuse_connection)
            except _FOREIGN_ERRORS as error:
                raise _translated(error, target.host) from None
        except BaseException:
            on_close()
            raise
        idle_seconds = timeouts.idle if stream else None
        return _Relayed(answer, target.host, deadline, idle_seconds, on_close)

    async def get_json(
        self, url: str, headers: Mapping[str, str], timeout_seconds: float, question: object = None
    ) -> object | None:
        """What the upstream says at this address, or `None` if that is not a 200 with JSON. A question is posted."""
        target = self._target(url)
        ask = self._one_shot.get if question is None else self._one_shot.post
        try:
            async with (
                asyncio.timeout(timeout_seconds),
                ask(target.url, json=question, headers=headers, proxy=target.proxy, allow_redirects=False) as answer,
            ):
                document: object = msgspec.json.decode(await answer.read()) if answer.status == 200 else None
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        except TimeoutError:
            raise NotSent(f"{target.host} did not answer within {timeout_seconds:g} s") from None
        except _FOREIGN_ERRORS as error:
            raise NotSent(str(_translated(error, target.host))) from None
        return document

    def _target(self, url: str) -> _Target:
        if url not in self._targets:
            try:
                self._targets[url] = _Target.parse(url)
            except ValueError:
                raise NotSent("the backend's `url` is not a valid URL") from None
        return self._targets[url]

    async def _send(
        self, target: _Target, body: bytes, headers: Mapping[str, str], connect_seconds: float, reuse_connection: bool
    ) -> aiohttp.ClientResponse:
        started = self._loop.time()
        try:
            return await (self._pooled if reuse_connection else self._one_shot).post(
                target.url,
                data=body,
                headers=headers,
                proxy=target.proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=None, connect=connect_seconds),
            )
        except aiohttp.ClientConnectionError:
            was_reused = reuse_connection and asyncio.current_task() in self._pool.reusing
            if not was_reused or self._loop.time() - started > _STALE_WITHIN_SECONDS:
                raise
        return await self._send(target, body, headers, connect_seconds, reuse_connection=False)


class _Relayed:
    """An answer being read. One timer chases its deadline, and bites only while a reader waits on the upstream."""

    def __init__(
        self,
        answer: aiohttp.ClientResponse,
        host: str,
        deadline: float,
        idle_seconds: float | None,
        on_close: Callable[[], None],
    ) -> None:
        self.status = answer.status
        self._answer = answer
        self._content = answer.content
        self._host = host
        self._loop = asyncio.get_running_loop()
        self._deadline: float | None = deadline
        self._idle_seconds = idle_seconds or 0.0
        self._has_begun = False
        self._is_waiting = False
        self._timer: asyncio.TimerHandle | None = None
        self._on_close: Callable[[], None] | None = on_close

    @property
    def retry_after_seconds(self) -> float | None:
        return retry_after_seconds(self._answer.headers)

    async def read(self) -> bytes:
        try:
            data = self._content.read_nowait()
            if not data and not self._content.at_eof():
                self._watch()
                data = await self._content.readany()
        except _FOREIGN_ERRORS as error:
            raise _translated(error, self._host) from None
        finally:
            self._is_waiting = False
        if self._has_begun:
            self._deadline = None
        return data

    def began(self) -> None:
        if self._idle_seconds and not self._has_begun:
            self._has_begun = True
            self._deadline = None
            self._stop_timer()

    def close(self) -> None:
        on_close, self._on_close = self._on_close, None
        if on_close is not None:
            self._stop_timer()
            self._answer.close()  # a finished answer's connection is back in the pool already
            on_close()

    def _watch(self) -> None:
        self._is_waiting = True
        if self._deadline is None:
            self._deadline = self._loop.time() + self._idle_seconds
        if self._timer is None:
            self._timer = self._loop.call_at(self._deadline, self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer = None
        if not self._is_waiting or self._deadline is None:
            return
        if self._loop.time() < self._deadline:
            self._watch()
        elif self._has_begun:
            self._content.set_exception(TimedOut(f"{self._host} fell silent for longer than `timeouts.idle`"))
        else:
            self._content.set_exception(TimedOut(f"{self._host} did not answer within `timeouts.first_token`"))

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
