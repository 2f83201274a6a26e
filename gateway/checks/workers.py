"""Processes for the work whose cost a client can choose: applying a schema, or searching an answer.

A thread would not do. The validator holds the GIL, and nothing but the end of its process can stop it.
"""

from __future__ import annotations

import asyncio
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Protocol, Self, TypeVar
from weakref import WeakValueDictionary

from gateway.checks import worker

MAX_WORKERS = 4
MAX_WORKERS_PER_KEY = 2
"""So that one key's endless schemas leave workers for the others."""
WAIT_SECONDS = 2.0
RUN_SECONDS = 2.0

T = TypeVar("T")


class WorkerDied(Exception):
    """The function raised, crashed, or ran out of memory."""


class RunElsewhere(Protocol):
    async def __call__(self, function: Callable[..., T], *arguments: object) -> T: ...


class WorkerPool:
    """Workers start when they are first needed, and are used again."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._slots = asyncio.Semaphore(MAX_WORKERS)
        self._slots_by_key = WeakValueDictionary[str | None, asyncio.Semaphore]()

    async def run(self, key: str | None, function: Callable[..., T], *arguments: object) -> T:
        """Raises TimeoutError or WorkerDied."""
        own_slots = self._slots_by_key.setdefault(key, asyncio.Semaphore(MAX_WORKERS_PER_KEY))
        async with asyncio.timeout(WAIT_SECONDS) as limit, own_slots, self._slots:
            # Under one limit for both, a long queue would have each new worker killed before it was of use.
            limit.reschedule(asyncio.get_running_loop().time() + RUN_SECONDS)
            taken = self._idle.pop() if self._idle else await _Worker.start()
            try:
                result = await taken.call(function, arguments)
            except BaseException:
                await taken.kill()
                raise
            self._idle.append(taken)
            return result

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().kill()


class _Worker:
    def __init__(self, process: subprocess.Popen[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self._process, self._reader, self._writer = process, reader, writer

    @classmethod
    async def start(cls) -> Self:
        """Not by the loop's own means: uvloop forks, which takes longer the more memory the gateway has."""
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_connection(sock=ours)
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,  # a traceback may quote the answer
                start_new_session=True,  # Ctrl-C is for the gateway, which still has answers to check
            )
        return cls(process, reader, writer)

    async def call(self, function: Callable[..., T], arguments: tuple[object, ...]) -> T:
        self._writer.write(pickle.dumps((function, arguments)))
        try:
            (length,) = worker.LENGTH.unpack(await self._reader.readexactly(worker.LENGTH.size))
            result: T = pickle.loads(await self._reader.readexactly(length))
        except (EOFError, ConnectionError):
            raise WorkerDied from None
        return result

    async def kill(self) -> None:
        self._process.kill()
        self._writer.close()
        await asyncio.to_thread(self._process.wait)
