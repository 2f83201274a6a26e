"""HTTP to an upstream: bytes out, bytes back within their time limits, and every failure in the backends' own words."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import closing

import msgspec

from backends.config import Timeouts
from backends.http.address import Address
from backends.http.client import HttpClient, HttpResponse
from backends.http.retry_after import retry_after_seconds
from backends.interface import BackendError, NotSent, Response, TimedOut

_STATUSES_OF_NO_SERVER = (502, 503, 504)
_JSON = {"Content-Type": "application/json"}


class Relay:
    """The HTTP client that all backends share. Make it inside a running loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._client = HttpClient()
        self._addresses: dict[str, Address] = {}

    async def close(self) -> None:
        await self._client.close()

    async def post(
        self,
        url: str,
        body: bytes,
        headers: Mapping[str, str],
        timeouts: Timeouts,
        *,
        reuse_connection: bool,
        stream: bool,
        on_close: Callable[[], None] = lambda: None,
    ) -> Response:
        """Send JSON and wait for the answer's headers. `on_close` is called once, however the request ends."""
        deadline = self._loop.time() + timeouts.first_token
        try:
            address = self._address(url)
            try:
                async with asyncio.timeout_at(deadline):
                    answer = await self._client.send(
                        address, body, {**_JSON, **headers}, timeouts.connect, reuse_connection
                    )
            except TimeoutError:
                raise TimedOut(f"{address.host} did not answer within `timeouts.first_token`") from None
        except BaseException:
            on_close()
            raise
        return _Relayed(answer, address.host, deadline, timeouts.idle if stream else None, on_close)

    async def get_json(
        self, url: str, headers: Mapping[str, str], timeout_seconds: float, question: object = None
    ) -> object | None:
        """What the upstream says at this address, or `None` if that is not a 200 with JSON. A question is posted."""
        _, document = await self._get(url, headers, timeout_seconds, question)
        try:
            return msgspec.json.decode(document, type=object)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None

    async def ping(self, url: str, headers: Mapping[str, str], timeout_seconds: float) -> None:
        """Raises `NotSent` if nothing answers, or only a proxy that cannot reach the server behind it."""
        status, _ = await self._get(url, headers, timeout_seconds, None)
        if status in _STATUSES_OF_NO_SERVER:
            raise NotSent(f"{self._address(url).host} answers {status} even when idle")

    async def _get(
        self, url: str, headers: Mapping[str, str], timeout_seconds: float, question: object
    ) -> tuple[int, bytearray]:
        """The status, and the body of a 200."""
        address = self._address(url)
        body, headers = (None, headers) if question is None else (msgspec.json.encode(question), {**_JSON, **headers})
        document = bytearray()
        try:
            async with asyncio.timeout(timeout_seconds):
                with closing(await self._client.send(address, body, headers, timeout_seconds, reuse=False)) as answer:
                    while answer.status == 200 and (piece := await answer.wait()):
                        document += piece
            return answer.status, document
        except TimeoutError:
            raise NotSent(f"{address.host} did not answer within {timeout_seconds:g} s") from None
        except BackendError as error:
            raise NotSent(str(error)) from None

    def _address(self, url: str) -> Address:
        if url not in self._addresses:
            try:
                self._addresses[url] = Address.parse(url)
            except ValueError:
                raise NotSent("the backend's `url` is not a valid URL") from None
        return self._addresses[url]


class _Relayed:
    """An answer being read. One timer chases its deadline, and bites only while a reader waits on the upstream."""

    def __init__(
        self,
        answer: HttpResponse,
        host: str,
        deadline: float,
        idle_seconds: float | None,
        on_close: Callable[[], None],
    ) -> None:
        self.status = answer.status
        self.headers: Mapping[str, str] = answer.headers
        self._answer = answer
        self._host = host
        self._loop = asyncio.get_running_loop()
        self._first_token_deadline = deadline
        self._idle_seconds = idle_seconds or 0.0
        self._has_begun = False
        self._is_waiting = False
        self._waiting_since = 0.0
        """For the next piece, even across reads that were interrupted."""
        self._timer: asyncio.TimerHandle | None = None
        self._on_close: Callable[[], None] | None = on_close

    @property
    def retry_after_seconds(self) -> float | None:
        return retry_after_seconds(self._answer.headers)

    async def read(self) -> bytes:
        self._is_waiting, self._waiting_since = True, self._waiting_since or self._loop.time()
        if self._timer is None and not self._answer.has_all_come():
            self._set_timer()
        try:
            data = await self._answer.wait()
        finally:
            self._is_waiting = False
        self._waiting_since = 0.0
        return data

    def began(self) -> None:
        if self._idle_seconds and not self._has_begun:
            self._has_begun = True
            self._stop_timer()

    def close(self) -> None:
        on_close, self._on_close = self._on_close, None
        if on_close is not None:
            self._stop_timer()
            self._answer.close()
            on_close()

    @property
    def _deadline(self) -> float:
        return self._waiting_since + self._idle_seconds if self._has_begun else self._first_token_deadline

    def _set_timer(self) -> None:
        self._timer = self._loop.call_at(self._deadline, self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer = None
        if not self._is_waiting:
            return
        if self._loop.time() < self._deadline:
            self._set_timer()
        elif self._has_begun:
            self._answer.fail(TimedOut(f"{self._host} fell silent for longer than `timeouts.idle`"))
        else:
            self._answer.fail(TimedOut(f"{self._host} did not answer within `timeouts.first_token`"))

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
