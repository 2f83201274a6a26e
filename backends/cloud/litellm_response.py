"""A `Response` whose bytes are made in this process, by a task that can be stopped at any moment.

The task runs on another thread's event loop, since litellm translates a whole request or answer without pausing.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import cache

from backends.config import Timeouts
from backends.interface import BackendError, TimedOut

_READ_AHEAD_PIECES = 64


@dataclass(frozen=True, slots=True)
class Head:
    status: int = 200
    retry_after_seconds: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


Pieces = AsyncGenerator[Head | bytes, None]
"""A `Head`, then the body. It raises nothing but `BackendError`."""


@cache
def _producers_loop() -> asyncio.AbstractEventLoop:
    """One for the process, as litellm's connections and background tasks are."""
    loop = asyncio.SelectorEventLoop()
    threading.Thread(target=loop.run_forever, name="litellm-loop", daemon=True).start()
    return loop


class Produced:
    def __init__(self, pieces: Pieces, timeouts: Timeouts, on_close: Callable[[], None]) -> None:
        self.status = 200
        self.headers: Mapping[str, str] = {}
        self.retry_after_seconds: float | None = None
        self._loop = asyncio.get_running_loop()
        self._idle_seconds = timeouts.idle
        self._deadline: float | None = self._loop.time() + timeouts.first_token
        self._has_begun = False
        self._has_ended = False
        self._on_close: Callable[[], None] | None = on_close
        self._queue: asyncio.Queue[bytes | BackendError] = asyncio.Queue()
        self._room = asyncio.Semaphore(_READ_AHEAD_PIECES)
        """In the queue. It belongs to the producers' loop, and all else here to the reader's."""
        self._first = b""
        self._task = asyncio.run_coroutine_threadsafe(self._produce(pieces), _producers_loop())

    async def open(self) -> None:
        """Wait for the first bytes, because litellm learns some providers' status no sooner."""
        try:
            self._first = await self.read()
        except BaseException:
            self.close()
            raise

    async def read(self) -> bytes:
        if self._first or self._has_ended:
            data, self._first = self._first, b""
            return data
        piece = await self._wait() if self._queue.empty() else self._queue.get_nowait()
        if isinstance(piece, BackendError):
            self._queue.put_nowait(piece)  # a broken answer stays broken, however often it is read
            raise piece
        _producers_loop().call_soon_threadsafe(self._room.release)
        if self._has_begun:
            self._deadline = None
        self._has_ended = not piece
        return piece

    def began(self) -> None:
        self._has_begun = True
        self._deadline = None

    def close(self) -> None:
        on_close, self._on_close = self._on_close, None
        if on_close is not None:
            self._task.cancel()
            if self._queue.empty():
                self._queue.put_nowait(BackendError("the answer was closed before its end"))
            on_close()

    async def _wait(self) -> bytes | BackendError:
        if self._deadline is None:
            self._deadline = self._loop.time() + self._idle_seconds
        try:
            async with asyncio.timeout_at(self._deadline):
                return await self._queue.get()
        except TimeoutError:
            limit = "idle" if self._has_begun else "first_token"
            raise TimedOut(f"the provider was silent for longer than `timeouts.{limit}`") from None

    async def _produce(self, pieces: Pieces) -> None:
        try:
            async with aclosing(pieces):
                async for piece in pieces:
                    await self._hand_over(piece)
        except BackendError as error:
            await self._hand_over(error)
        else:
            await self._hand_over(b"")

    async def _hand_over(self, piece: Head | bytes | BackendError) -> None:
        await self._room.acquire()
        self._loop.call_soon_threadsafe(self._receive, piece)

    def _receive(self, piece: Head | bytes | BackendError) -> None:
        if isinstance(piece, Head):
            self.status, self.retry_after_seconds, self.headers = piece.status, piece.retry_after_seconds, piece.headers
        elif self._on_close is not None:
            self._queue.put_nowait(piece)
