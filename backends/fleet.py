"""All the configured backends, kept in step with the config."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from backends.attached import Attached
from backends.backend import QueuedBackend
from backends.config import BackendConfig, MemoryConfig
from backends.engines import ENGINES
from backends.interface import Backend
from backends.launched.installer import Upgrades
from backends.launched.launch import launch_alike
from backends.launched.state_files import StateFiles
from backends.launched.supervisor import Supervisor
from backends.relay import Relay
from backends.sharing.memory import Memory
from backends.upstream import CloudUpstream, Upstream


class Fleet:
    def __init__(self, state_dir: Path) -> None:
        self._state_files = StateFiles(state_dir / "kv-state")
        self._memory = Memory()
        self._upgrades = Upgrades()
        self._relay: Relay | None = None
        self._backends: dict[str, QueuedBackend] = {}
        self._draining: list[Supervisor] = []
        self._to_preload: deque[Supervisor] = deque()
        self._preloader: asyncio.Task[None] | None = None
        self._applying = asyncio.Lock()

    @property
    def backends(self) -> Mapping[str, Backend]:
        """A snapshot: `apply` replaces it and leaves this one as it is."""
        return self._backends

    async def apply(
        self,
        configs: Mapping[str, BackendConfig],
        persist_bytes: int | None = None,
        memory: MemoryConfig | None = None,
        on_swap: Callable[[], None] = lambda: None,
    ) -> None:
        """Take on a config, at start or on a reload. Launched engines are not waited for.

        `persist_bytes` caps the KV state that engines save. With `None` they save none, and what was saved is deleted.
        `on_swap` changes whatever must change in the same instant as `backends`.
        """
        async with self._applying:
            self._relay = relay = self._relay or Relay()
            if persist_bytes is not None:
                await self._state_files.read()
            fresh = await self._start_remote(configs, relay)
            # Nothing waits until the swap is over, so a request sees the old fleet or the new one, never a mixture.
            saving = [
                name for name, config in configs.items() if config.is_launched and ENGINES[config.engine].saves_state
            ]
            self._state_files.configure(saving, persist_bytes)
            self._memory.configure(memory or MemoryConfig())
            leaving = [
                backend.upstream
                for name, backend in self._backends.items()
                if name in fresh or name not in configs or not backend.upstream.accepts(configs[name])
            ]
            self._draining += [upstream for upstream in leaving if isinstance(upstream, Supervisor)]
            backends = {}
            for name, config in configs.items():
                backend = self._backends.get(name)
                if not backend or backend.upstream in leaving:
                    backend = QueuedBackend(name, fresh.get(name) or self._supervisor_for(name, config, relay))
                backend.upstream.reconfigure(config)
                backends[name] = backend
            self._backends = backends
            on_swap()
            staying = [backend.upstream for backend in backends.values()]
            for upstream in leaving:
                if upstream not in staying:
                    upstream.retire()
            self._draining = [supervisor for supervisor in self._draining if supervisor.is_running]
            launched = [upstream for upstream in staying if isinstance(upstream, Supervisor)]
            self._memory.configured = [supervisor.lease for supervisor in launched]
            self._to_preload = deque(supervisor for supervisor in launched if supervisor.is_untried)
            await self._state_files.tidy()

    def preload(self) -> None:
        """Load new engines in the background, in turn. One that finds no room waits for its first request."""
        if not self._preloader or self._preloader.done():
            self._preloader = asyncio.create_task(self._load_in_turn())

    async def close(self) -> None:
        if self._preloader:
            self._preloader.cancel()
        upstreams = [*self._draining, *(backend.upstream for backend in self._backends.values())]
        await asyncio.gather(*(upstream.close() for upstream in upstreams))
        await self._upgrades.close()
        if self._relay:
            await self._relay.close()

    async def _start_remote(self, configs: Mapping[str, BackendConfig], relay: Relay) -> dict[str, Upstream]:
        """Make the cloud and attached upstreams that are new. If that fails, the fleet stays as it was."""
        fresh: dict[str, Upstream] = {}
        for name, config in configs.items():
            current = self._backends.get(name)
            if not config.is_launched and not (current and current.upstream.accepts(config)):
                fresh[name] = (CloudUpstream if config.is_cloud else Attached)(name, config, relay)
        try:
            await asyncio.gather(*(upstream.start() for upstream in fresh.values()))
        except BaseException:
            for upstream in fresh.values():
                upstream.retire()
            raise
        return fresh

    def _supervisor_for(self, name: str, config: BackendConfig, relay: Relay) -> Supervisor:
        """A backend that was renamed, or removed and put back, takes over the engine that still runs."""
        for supervisor in self._draining:
            if supervisor.name == name or launch_alike(supervisor.config, config):
                self._draining.remove(supervisor)
                supervisor.name = name
                return supervisor
        return Supervisor(name, config, relay, self._state_files, self._memory, self._upgrades)

    async def _load_in_turn(self) -> None:
        while self._to_preload:
            await self._to_preload.popleft().preload()
