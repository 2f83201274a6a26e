"""HTTP through aiohttp, with every failure as a `BackendError`. No request is ever sent twice."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection

from backends.http.address import Address
from backends.interface import BackendError, NotSent, StaleConnection, TimedOut

STALE_WITHIN_SECONDS = 1.0
"""A connection that the other side has closed while it lay in the pool fails within a round trip."""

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


def _translated(error: Exception, host: str) -> BackendError:
    return next(ours(text.format(host=host)) for theirs, ours, text in _FAILURES if isinstance(error, theirs))


class _Pool(aiohttp.TCPConnector):
    """Keeps connections alive, and knows whether the current task was last handed a used one."""

    def __init__(self) -> None:
        super().__init__(limit=0)
        self._used: WeakSet[object] = WeakSet()
        self.is_reusing = ContextVar("is_reusing", default=False)

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        self.is_reusing.set(False)
        connection = await super().connect(*args, **kwargs)
        if connection.protocol in self._used:
            self.is_reusing.set(True)
        else:
            self._used.add(connection.protocol)
        return connection


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout(total=None)
    )


@cache
def _connecting_within(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=seconds)


class HttpResponse:
    """An answer whose headers have come."""

    def __init__(self, response: aiohttp.ClientResponse, host: str) -> None:
        self.status, self.headers = response.status, response.headers
        self._response, self._content, self._host = response, response.content, host
        self.has_all_come = self._content.is_eof

    async def wait(self) -> bytes:
        """What has arrived, or else what comes next. Empty at the end."""
        try:
            return await self._content.readany()
        except _FOREIGN_ERRORS as error:
            raise _translated(error, self._host) from None

    def fail(self, error: Exception) -> None:
        """Raise this in whoever waits."""
        self._content.set_exception(error)

    def close(self) -> None:
        """Hang up, unless the answer was whole: then its connection is back in the pool already."""
        if self._response.connection or not self._response.closed:
            self._response.close()


class HttpClient:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pool = _Pool()
        self._pooled = _session(self._pool)
        self._one_shot = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def send(
        self, address: Address, body: bytes | None, headers: Mapping[str, str], connect_seconds: float, reuse: bool
    ) -> HttpResponse:
        """POST the body, or without one GET. Redirects are not followed, and cookies not kept."""
        started = self._loop.time()
        try:
            response = await (self._pooled if reuse else self._one_shot).request(
                "GET" if body is None else "POST",
                address.url,
                data=None if body is None else aiohttp.BytesPayload(body, content_type="application/json"),
                headers={**headers, "Accept-Encoding": "identity"},  # a compressor would hold tokens back
                proxy=address.proxy,
                allow_redirects=False,
                timeout=_connecting_within(connect_seconds),
            )
        except _FOREIGN_ERRORS as error:
            was_reused = reuse and self._pool.is_reusing.get()
            failed_at_once = self._loop.time() - started < STALE_WITHIN_SECONDS
            if was_reused and failed_at_once and isinstance(error, aiohttp.ClientConnectionError):
                raise StaleConnection(f"{address.host} closed a connection that had been kept open") from None
            raise _translated(error, address.host) from None
        return HttpResponse(response, address.host)

    async def close(self) -> None:
        await self._pooled.close()
        await self._one_shot.close()
