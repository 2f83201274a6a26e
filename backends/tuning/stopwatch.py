"""Starting the engine with given settings, as `serve` would, and timing the workloads on it."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

import msgspec

from backends.config import MemoryConfig
from backends.engines.engine import LaunchError
from backends.engines.llama_launch import Launcher
from backends.interface import BackendError, MemoryUse, Outgoing
from backends.launched.launch import Life
from backends.launched.placing import Placing
from backends.launched.state_files import StateFiles
from backends.relay import Relay
from backends.server import Server
from backends.sharing.memory import Lease, Memory
from backends.threads import in_thread
from backends.tuning.search import Times
from backends.tuning.settings import Settings
from backends.tuning.workloads import Workloads


class _Speeds(msgspec.Struct):
    prompt_per_second: float
    predicted_per_second: float


class _Answer(msgspec.Struct):
    timings: _Speeds


class Stopwatch:
    def __init__(self, name: str, launcher: Launcher, caps: MemoryConfig, relay: Relay, state_dir: Path) -> None:
        self._name = name
        self._launcher = launcher
        self._caps = caps
        self._relay = relay
        self._files = StateFiles(state_dir)  # never configured, so no KV state is saved or restored
        self._workloads = Workloads()

    async def calibrate(self, settings: Settings) -> tuple[Times, MemoryUse]:
        """Size the workloads for this engine's speed, and time them. Raises `LaunchError` or `BackendError`."""
        async with self._engine(settings) as (server, memory):
            read = (await self._ask(server, self._workloads.agent)).prompt_per_second
            written = (await self._ask(server, self._workloads.chat)).predicted_per_second
            self._workloads = Workloads.sized(self._launcher.model.context, read, written)
            return await self._times(server), memory

    async def measure(self, settings: Settings) -> Times | None:
        try:
            async with self._engine(settings) as (server, _):
                return await self._times(server)
        except (LaunchError, BackendError):
            return None

    @asynccontextmanager
    async def _engine(self, settings: Settings) -> AsyncIterator[tuple[Server, MemoryUse]]:
        memory = Memory()
        memory.configure(self._caps)
        placing = Placing(Lease(memory, is_needed=lambda: True, on_order=lambda: None))
        life = Life(self._launcher.config, self._relay, self._files, placing)
        try:
            server = await life.start(await in_thread(lambda: self._launcher.launch(settings)), self._name)
            assert placing.memory_use
            await self._ask(server, replace(self._workloads, written_tokens=16).chat)  # the weights are paged in
            yield server, placing.memory_use
        except LaunchError as error:
            raise LaunchError(f"{error} {life.describe_log()}".strip()) from error
        finally:
            await life.end(self._name)

    async def _times(self, server: Server) -> Times:
        seconds = []
        for body in (self._workloads.chat, self._workloads.agent):
            started = time.perf_counter()
            await self._ask(server, body)
            seconds.append(time.perf_counter() - started)
        return Times(*seconds)

    async def _ask(self, server: Server, body: bytes) -> _Speeds:
        request, answer = Outgoing("chat/completions", body, needs_new_connection=True), b""
        with closing(await server.post(request, self._launcher.config, lambda: None)) as got:
            while piece := await got.read():
                answer += piece
        try:
            return msgspec.json.decode(answer, type=_Answer).timings
        except msgspec.DecodeError:
            raise BackendError(f"answered a workload with {got.status}: {answer[:300].decode('latin-1')}") from None
