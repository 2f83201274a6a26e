"""When a launched engine runs: it loads on demand, unloads when idle or evicted, restarts after a crash or edit."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable

from backends.config import BackendConfig
from backends.engines.engine import LaunchError
from backends.engines.llama_state import settings_digest
from backends.interface import CannotBeSent, Capabilities, MemoryUse, NotSent, Outgoing, Response
from backends.launched.back_off import BackOff
from backends.launched.installer import Upgrades
from backends.launched.launch import Life, launch_alike
from backends.launched.placing import Placing
from backends.launched.state_files import StateFiles
from backends.relay import Relay
from backends.server import Server
from backends.sharing.memory import Lease, Memory
from backends.sharing.policy import Obstacle
from backends.upstream import Upstream

log = logging.getLogger(__name__)

STABLE_SECONDS = 30.0
"""An engine that ran this long has its earlier failures forgotten."""
DYING_SECONDS = 10.0
"""How long a crashed engine may outlive its port, while the driver frees its memory."""


class Supervisor(Upstream):
    """One task runs the engine's lives one after another, so there are never two processes."""

    def __init__(
        self, name: str, config: BackendConfig, relay: Relay, files: StateFiles, memory: Memory, upgrades: Upgrades
    ) -> None:
        super().__init__(name, config)
        self.state = "unloaded"
        self.is_untried = True
        """These launch settings have never been loaded."""
        self._is_retired = False
        self._relay = relay
        self._files = files
        self._settings_digest = settings_digest(config)
        self._upgrades = upgrades
        self._may_speculate = True
        self._runner: asyncio.Task[None] | None = None
        self.lease = Lease(memory, lambda: bool(self._holders or self._waiters), self._open)
        self._placing = Placing(self.lease)
        self._life = Life(config, relay, files, self._placing)
        self._living: asyncio.Task[None] | None = None
        self._server: Server | None = None
        """Only while it takes requests."""
        self._is_wanted = False
        """Whether an engine should be running, so that another life follows when this one ends."""
        self._holders = 0
        """Requests that were let in, and have not ended."""
        self._waiters: dict[asyncio.Future[None], BackendConfig] = {}
        """Each with the config that was in force when it came."""
        self._idle_timer: asyncio.TimerHandle | None = None
        self._back_off = BackOff()
        self._dying_until = 0.0
        """Set when the engine's port is found closed: until then, newcomers wait for its process to end."""

    @property
    def is_running(self) -> bool:
        return self._runner is not None and not self._runner.done()

    def accepts(self, config: BackendConfig) -> bool:
        return config.is_launched

    def reconfigure(self, config: BackendConfig) -> None:
        if not self._may_speculate:
            config = config.model_copy(update={"speculate": False})
        if not launch_alike(config, self.config):
            self.is_untried = True
            self._back_off = BackOff()
            self.learned, self.last_error = Capabilities(), None
            self._placing = Placing(self.lease)
            self.state = "loading" if self._is_wanted else "unloaded"
        self.config, self._is_retired, self._settings_digest = config, False, settings_digest(config)
        self._open()

    def must_restart_for(self, request: Outgoing) -> bool:
        launch = self._life.launch
        if not (launch and launch.is_spoiled_by_drafts(request.body)):
            return False
        if self._may_speculate:
            log.warning("%s restarts without speculation, with which its build gives wrong logprobs", self.name)
            self._may_speculate = False
            self.reconfigure(self.config)
        return True

    async def preload(self) -> None:
        """Load, and wait until that is over. Unlike a request, this does not keep outdated settings loading."""
        if self.is_untried and not self._is_retired:
            self._want()
        while self.state == "loading":
            await asyncio.sleep(0.05)

    async def hold(self) -> None:
        if self._dying_until and self._living:
            await asyncio.wait([self._living], timeout=max(0.0, self._dying_until - time.monotonic()))
            self._dying_until = 0.0
        if self._server and self.state == "ready":
            self._holders += 1
            return
        if self._is_retired:
            raise NotSent(f"{self.name} has been removed from the config")
        if self._back_off.refusal and self._back_off.seconds_left(time.monotonic()):
            raise NotSent(self._back_off.refusal)
        turn = asyncio.get_running_loop().create_future()
        self._waiters[turn] = self.config
        self._want()
        try:
            await turn
        except asyncio.CancelledError:
            self._waiters.pop(turn, None)
            if not turn.cancelled() and not turn.exception():  # admitted and cancelled in the same instant
                self._holders -= 1
            self._reconsider()
            raise

    def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            self.lease.use.idle_since = time.monotonic()
            self._reconsider()

    async def post(self, request: Outgoing, *, on_close: Callable[[], None]) -> Response:
        if not self._server or not self._life.process:
            on_close()
            raise NotSent(f"{self.name} stopped while this request was waiting for it")
        self._life.process.has_seen_prompts = True
        on_close = self.lease.use.track(request.context_tokens, self.learned.context, on_close)
        try:
            if slots := self._life.slots:
                return await slots.post(self.name, request, self.config, on_close)
            return await self._server.post(request, self.config, on_close)
        except CannotBeSent:  # the request is at fault, and the engine is well
            raise
        except NotSent:  # its port is closed, so those who come next should wait for the restart
            self._dying_until = time.monotonic() + DYING_SECONDS
            raise

    def retire(self) -> None:
        self._is_retired = True
        self._reconsider()

    async def close(self) -> None:
        self._is_retired = True
        self._refuse_waiters("Stoker is shutting down", list(self._waiters))
        self._stop(is_wanted=False)
        if self._runner:
            await self._runner

    def load_seconds(self, now: float) -> float:
        return 0.0 if self.state == "ready" else self.lease.load_seconds(now)

    def obstacle(self) -> Obstacle:
        return self.lease.obstacle()

    def memory_use(self) -> MemoryUse | None:
        return self._placing.memory_use

    def unavailable_seconds(self, replica: int, now: float) -> float:
        return self._back_off.seconds_left(now)

    def epoch(self, replica: int) -> int:
        """It rises when a process ends. A request routed while the next one loads already belongs to that one."""
        return self.loads - (self._server is not None and not self.lease.must_leave)

    def kept_prefixes(self) -> Callable[[int], bool] | None:
        """None also while an engine runs that cannot save its state, or was started before `persist` was set."""
        return self._holds if self._life.slots or (not self._server and self._files.keeps(self.name)) else None

    def _holds(self, prefix: int) -> bool:
        slots, settings = self._life.slots, self._settings_digest
        if slots and slots.settings == settings and slots.holds(prefix):
            return True
        return any(state.settings == settings and prefix in state.prompt.sizes for state in self._files.of(self.name))

    def _want(self) -> None:
        self._is_wanted, self.is_untried = True, False
        if self.state == "unloaded":
            self.state = "loading"
        if not self.is_running:
            self._runner = asyncio.create_task(self._run())

    def _is_outdated(self) -> bool:
        return self._life.config is not self.config and not launch_alike(self._life.config, self.config)

    def _own_waiters(self) -> list[asyncio.Future[None]]:
        """Those that the current life serves. After an edit or an eviction, newcomers wait for the next."""
        if self.lease.must_leave:
            return []
        if not self._is_outdated():
            return list(self._waiters)
        return [turn for turn, config in self._waiters.items() if launch_alike(config, self._life.config)]

    def _reconsider(self) -> None:
        """An engine without work is stopped if it is removed, evicted or out of date. Otherwise its idle time runs."""
        self.lease.memory.changed()
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer = None
        if self._holders or (self._waiters and self._own_waiters()):
            return
        if self._is_retired or self.lease.must_leave:
            self._stop(is_wanted=bool(self._waiters))
        elif self._is_wanted and self._is_outdated():
            self._stop(is_wanted=True)
        elif self._server and self._life.is_superseded:
            log.info("%s is idle: restarting it on the new build or the tuned settings", self.name)
            self._stop(is_wanted=True)
        elif self._server and self.config.idle_unload:
            left_seconds = self.lease.use.idle_since + self.config.idle_unload - time.monotonic()
            self._idle_timer = asyncio.get_running_loop().call_later(left_seconds, self._unload_if_idle)

    def _unload_if_idle(self) -> None:
        if self._server and not self._holders:
            log.info("%s is idle: unloading it", self.name)
            self._stop(is_wanted=False)

    def _stop(self, *, is_wanted: bool) -> None:
        self._server, self._is_wanted = None, is_wanted
        self.state = "loading" if is_wanted else "unloaded"
        self.lease.end()
        if self._living:
            self._living.cancel()

    async def _run(self) -> None:
        while self._is_wanted:
            self.is_untried = False
            self._life = life = Life(self.config, self._relay, self._files, self._placing)
            self._living = living = asyncio.create_task(self._live(life))
            await asyncio.wait([living])
            had_loaded, self._server, self._dying_until = self._server is not None, None, 0.0
            failure = None if living.cancelled() else living.exception()
            if failure:
                self.state = "down"
            log_tail = await life.end(self.name)
            if failure:
                self._note_failure(failure, log_tail, had_loaded)
            else:
                self._back_off.failures = 0

    async def _live(self, life: Life) -> None:
        await asyncio.sleep(self._back_off.seconds_left(time.monotonic()))
        self.restarts += self._back_off.failures > 0
        launch = await life.prepare()
        if self.learned == Capabilities() and not self._is_outdated():
            self.learned = Capabilities(serves=launch.serves, context=launch.context)
        try:
            self._server = server = await life.start(launch, self.name)
        finally:  # A faster build is fetched only now, so as not to slow the load. One that failed may need it most.
            if launch.installer:
                self._upgrades.start(launch.installer)
        loaded = time.monotonic()
        self.loads += 1
        self.last_error = self._back_off.refusal = None
        log.info("%s is ready after %.1f s", self.name, self.lease.use.load_seconds)
        self._open()
        crash = await life.watch(server, self._reconsider)
        if time.monotonic() - loaded >= STABLE_SECONDS:
            self._back_off.failures = 0
        raise crash

    def _open(self) -> None:
        """Let in those whom a running engine can serve."""
        if self._server:
            if not self._is_outdated():
                self.state = "draining" if self.lease.must_leave else "ready"
                self._learn(self._life.capabilities)
            for turn in self._own_waiters():
                del self._waiters[turn]
                if not turn.cancelled():
                    self._holders += 1
                    turn.set_result(None)
        self._reconsider()

    def _refuse_waiters(self, reason: str, turns: list[asyncio.Future[None]]) -> None:
        for turn in turns:
            del self._waiters[turn]
            if not turn.cancelled():
                turn.set_exception(NotSent(reason))

    def _note_failure(self, failure: BaseException, log_tail: str, had_loaded: bool) -> None:
        is_foreseen = isinstance(failure, LaunchError)
        cause = str(failure) if is_foreseen else f"could not be launched: {failure}"
        self.last_error = error = f"{self.name} {cause} {log_tail}".strip()
        log.error("%s", error, exc_info=None if is_foreseen else failure)
        if not had_loaded:
            self._refuse_waiters(error, self._own_waiters())
        if self._is_retired or self._is_outdated():
            self._stop(is_wanted=bool(self._waiters) or not self._is_retired)
            return
        now = time.monotonic()
        self._back_off.note_failure(error, now, had_loaded=had_loaded)
        if self._back_off.is_used_up:
            self._is_wanted = False
            self._refuse_waiters(error, list(self._waiters))
            asyncio.get_running_loop().call_later(self._back_off.seconds_left(now), self._allow_another_try)

    def _allow_another_try(self) -> None:
        if self.state == "down" and not self._is_wanted:
            self.state, self._back_off.retry_at = "unloaded", 0.0
