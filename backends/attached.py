"""Engines that someone else runs: Stoker asks what they can do, and notices when they go and come back."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from backends.config import BackendConfig
from backends.interface import BackendError, CannotBeSent, Capabilities, NotSent, Outgoing, Response
from backends.relay import Relay
from backends.server import Server
from backends.upstream import Upstream

log = logging.getLogger(__name__)

BRIEF_WAIT_SECONDS = 2.0
"""The longest that a start, a reload or a request waits to hear from an engine."""
UNREACHABLE_PROBE_INTERVAL_SECONDS = 1.0
LONGEST_PROBE_INTERVAL_SECONDS = 30.0
PING_INTERVAL_SECONDS = 5.0
PINGS_BEFORE_DOWN = 2


@dataclass(slots=True)
class _Replica:
    server: Server
    capabilities: Capabilities | None = None
    is_reachable: bool = True
    may_have_changed: bool = False
    """It went away while idle. A probe can make a server load its model, so that is left to the next request."""
    epoch: int = 0
    pinger: asyncio.Task[None] | None = None
    watcher: asyncio.Task[None] | None = None
    probed: asyncio.Event = field(default_factory=asyncio.Event)


class Attached(Upstream):
    def __init__(self, name: str, config: BackendConfig, relay: Relay) -> None:
        super().__init__(name, config)
        key = config.api_key.get_secret_value() if config.api_key else None
        self._replicas = [_Replica(Server(url, key, config, relay)) for url in config.url]
        self._is_retired = False
        self._holds = 0

    def accepts(self, config: BackendConfig) -> bool:
        settings = ("engine", "url", "model", "api_key", "headers")
        return all(getattr(config, key) == getattr(self.config, key) for key in settings)

    async def start(self) -> None:
        for replica in self._replicas:
            replica.pinger = asyncio.create_task(self._ping_while_idle(replica))
        await self._learn_afresh(self._replicas)

    async def hold(self) -> None:
        if self.state == "down":  # it may be back, and what it can do matters to this very request
            await _briefly(map(self._probe, self._replicas))
        elif returned := [each for each in self._replicas if each.may_have_changed and each.is_reachable]:
            await self._learn_afresh(returned)
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1

    async def post(self, request: Outgoing, *, on_close: Callable[[], None]) -> Response:
        replica = self._replicas[request.replica]
        try:
            response = await replica.server.post(request, self.config, on_close)
        except CannotBeSent:
            raise
        except NotSent:
            self._watch(replica)
            raise
        if not replica.is_reachable:
            self._mark(replica, None)
        return response

    async def context_in_force(self, replica: int) -> int | None:
        with suppress(BackendError, TimeoutError):
            return await asyncio.wait_for(self._replicas[replica].server.context_in_force(), BRIEF_WAIT_SECONDS)
        return None

    def retire(self) -> None:
        self._is_retired = True
        for task in self._tasks():
            task.cancel()

    async def close(self) -> None:
        self.retire()
        await asyncio.gather(*self._tasks(), return_exceptions=True)

    def unavailable_seconds(self, replica: int, now: float) -> float:
        return 0.0 if self._replicas[replica].is_reachable else UNREACHABLE_PROBE_INTERVAL_SECONDS

    def epoch(self, replica: int) -> int:
        return self._replicas[replica].epoch

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for each in self._replicas for task in (each.watcher, each.pinger) if task]

    async def _learn_afresh(self, replicas: list[_Replica]) -> None:
        for replica in replicas:
            replica.may_have_changed = False
            replica.probed.clear()
            self._watch(replica)
        await _briefly(replica.probed.wait() for replica in replicas)

    async def _ping_while_idle(self, replica: _Replica) -> None:
        """Only a local server: a remote one may bill for being woken."""
        failures = 0
        while not self._is_retired:
            await asyncio.sleep(UNREACHABLE_PROBE_INTERVAL_SECONDS if failures else PING_INTERVAL_SECONDS)
            is_being_probed = not replica.is_reachable and replica.watcher and not replica.watcher.done()
            if not self.config.is_local or is_being_probed or (self._holds and replica.is_reachable):
                continue
            try:
                await replica.server.ping()
            except BackendError as error:
                failures += 1
                if failures >= PINGS_BEFORE_DOWN and not self._holds:  # a request may be what has kept it busy
                    replica.may_have_changed = True
                    self._mark(replica, str(error))
            else:
                failures = 0
                self._mark(replica, None)

    def _watch(self, replica: _Replica) -> None:
        if self._is_retired:
            return
        if replica.watcher:
            if not replica.is_reachable and not replica.watcher.done():
                return
            replica.watcher.cancel()
        replica.watcher = asyncio.create_task(self._probe_until_it_tells(replica))

    async def _probe_until_it_tells(self, replica: _Replica) -> None:
        interval_seconds = UNREACHABLE_PROBE_INTERVAL_SECONDS
        while not await self._probe(replica):
            if not replica.is_reachable:
                interval_seconds = UNREACHABLE_PROBE_INTERVAL_SECONDS
            await asyncio.sleep(interval_seconds)
            interval_seconds = min(1.5 * interval_seconds, LONGEST_PROBE_INTERVAL_SECONDS)

    async def _probe(self, replica: _Replica) -> bool:
        try:
            capabilities = await replica.server.probe(self.config)
        except BackendError as error:
            capabilities = None
            self._mark(replica, str(error))
        else:
            self._mark(replica, None)
        if capabilities:
            replica.capabilities = capabilities
            self._learn(_common_to([each.capabilities for each in self._replicas if each.capabilities]))
        replica.probed.set()
        return capabilities is not None

    def _mark(self, replica: _Replica, error: str | None) -> None:
        if error and replica.is_reachable:
            log.warning("%s: %s", self.name, error)
            self.last_error = error
        elif not error and not replica.is_reachable:
            log.info("%s is reachable again", self.name)
            replica.epoch += 1
        replica.is_reachable = error is None
        self.state = "ready" if any(each.is_reachable for each in self._replicas) else "down"
        if all(each.is_reachable for each in self._replicas):
            self.last_error = None


async def _briefly(waits: Iterable[Awaitable[object]]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(BRIEF_WAIT_SECONDS):
            await asyncio.gather(*waits)


def _common_to(replicas: list[Capabilities]) -> Capabilities:
    """A request may go to any replica, so the weakest one counts."""
    return replace(
        replicas[0],
        context=min((each.context for each in replicas if each.context), default=None),
        cuts_long_prompts=max((each.cuts_long_prompts for each in replicas), key=bool),
        slots=min((each.slots for each in replicas if each.slots), default=None),
        tools=min((each.tools for each in replicas if each.tools is not None), default=None),
        images=min((each.images for each in replicas if each.images is not None), default=None),
        request_fields={key: value for each in replicas for key, value in each.request_fields.items()},
        notes=tuple(dict.fromkeys(note for each in replicas for note in each.notes)),
    )
