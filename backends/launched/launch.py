"""One life of a launched engine: from its config to a server that answers, and to its end."""

from __future__ import annotations

import asyncio
import logging
import secrets
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from ipaddress import ip_address
from typing import Any

from backends.config import BackendConfig
from backends.engines import ENGINES
from backends.engines.arguments import option
from backends.engines.engine import LOOPBACK, Launch, LaunchError, Savable
from backends.interface import BackendError, Capabilities
from backends.launched.persist import SavedSlots
from backends.launched.placing import Placing
from backends.launched.process import EngineProcess, mentions_lack_of_memory
from backends.launched.state_files import StateFiles
from backends.models.errors import ModelError
from backends.relay import Relay
from backends.server import Server
from backends.threads import in_thread

log = logging.getLogger(__name__)

_LAUNCH_SETTINGS = (
    "engine", "model", "serves", "context", "vram", "speculate", "chat_template", "args", "env", "binary", "python",
    "api_key", "command",
)  # fmt: skip
WATCH_SECONDS = 2.0


def launch_alike(one: BackendConfig, other: BackendConfig) -> bool:
    return all(getattr(one, setting) == getattr(other, setting) for setting in _LAUNCH_SETTINGS)


class Life:
    """Every failure is a `LaunchError`. Whatever happened, `end` must follow."""

    def __init__(self, config: BackendConfig, relay: Relay, files: StateFiles, placing: Placing) -> None:
        self.config = config
        self.capabilities = Capabilities()
        self.process: EngineProcess | None = None
        self.launch: Launch | None = None
        """The latest that was tried."""
        self.is_superseded = False
        self.slots: SavedSlots | None = None
        """While it runs with `cache.persist`."""
        self._relay = relay
        self._files = files
        self._placing = placing
        self._memory_warning = asyncio.Event()
        self._is_out_of_memory = False
        self._key = (
            option(config.args, "--api-key", "--api_key")
            or (config.api_key and config.api_key.get_secret_value())
            or secrets.token_hex(24)
        )

    async def prepare(self) -> Launch:
        """Find or fetch the engine and the model. This may download for hours, so a hopeless model is refused first."""
        engine = ENGINES[self.config.engine]
        prepare = engine.prepare
        assert prepare, "the config refuses to launch an engine that can only be attached"
        with _as_launch_error():
            if sizing := await in_thread(lambda: engine.foresee(self.config)):
                await self._placing.fit(sizing)
            return await in_thread(lambda: prepare(self.config))

    async def start(self, launch: Launch, name: str) -> Server:
        """Load, with the launch's fallbacks if it fails. One that was merely slow is not followed by another."""
        while True:
            self.launch, self.process = launch, None
            try:
                return await self._place_and_load(launch, name)
            except LaunchError as error:
                if self.process and not self.process.exited.done():
                    raise
                with _as_launch_error():
                    fallback = await in_thread(launch.fallback)
                if fallback is None:
                    raise
                cause = f"{error} {self.describe_log()}".strip()
                log.warning("%s (%s) %s\nTrying %s instead.", name, launch.description, cause, fallback.description)
                launch = fallback

    async def _place_and_load(self, launch: Launch, name: str) -> Server:
        """Plan, wait for room, and load. An engine that runs out of memory is tried again with more offloaded."""
        savable = self._savable(launch, name)
        while True:
            with _as_launch_error():
                placement = await self._placing.claim(launch.sizing, name, saves_state=savable is not None)
            try:
                server = await self._load(launch, placement, savable, name)
            except LaunchError:
                if not (self.process and self.process.ran_out_of_memory() and await self._placing.step_down(name)):
                    raise
            else:
                assert self.process
                self._placing.loaded(launch.sizing.allocated(self.process.take_start_log()))
                return server

    async def _load(self, launch: Launch, placement: Sequence[str], savable: Savable | None, name: str) -> Server:
        # Chosen only now: a port that was free before a long download may not be after it.
        own_port = option(self.config.args, "--port") or ""
        port = own_port if own_port.isdecimal() else _free_port()
        saving = [*savable.flags, str(self._files.folder)] if savable else []
        # The user's arguments come last, where they win.
        command = [*launch.command, *placement, *saving, *launch.address, *self.config.args]
        command = [part.replace("{port}", port) for part in command]
        env = {**launch.env, **self.config.env, launch.key_variable: self._key}
        env = {name: value.replace("{port}", port).replace("{key}", self._key) for name, value in env.items()}
        loop = asyncio.get_running_loop()

        def on_line(line: str) -> None:
            if mentions_lack_of_memory(line) and not loop.is_closed():
                loop.call_soon_threadsafe(self._memory_warning.set)

        try:
            self.process = EngineProcess(command, env, writes_prompts=savable is not None, on_line=on_line)
        except (OSError, ValueError) as error:
            setting = "`command`" if self.config.command else "`binary` or `python`"
            raise LaunchError(f"could not be launched: {error}. Check its {setting}.") from error
        server = Server(f"http://{LOOPBACK}:{port}", self._key, self.config, self._relay)
        try:
            async with asyncio.timeout(self.config.timeouts.load):
                told = await self._wait_until_it_tells(server, self.process)
        except TimeoutError:
            raise LaunchError(f"was not ready after {self.config.timeouts.load:g} s (`timeouts.load`).") from None
        if not launch.address:
            refuse_if_exposed(self.process.listening_hosts(int(port)), [*command, *env.values()])
        self.capabilities = replace(told, serves=told.serves or launch.serves, context=told.context or launch.context)
        if savable:
            slots = SavedSlots(self._files, savable.identity, server, self.config, self.capabilities)
            await slots.adopt(name)
            self.slots = slots
        return server

    async def watch(self, server: Server, on_superseded: Callable[[], None]) -> LaunchError:
        """Returns when the engine has crashed, or can no longer compute."""
        assert self.process and self.launch
        broken = asyncio.create_task(self._wait_until_out_of_memory(server))
        endings: list[asyncio.Future[Any]] = [self.process.exited, broken]
        try:
            while not any(ending.done() for ending in endings):
                if not self.is_superseded and self.launch.is_superseded():
                    self.is_superseded = True
                    on_superseded()
                await asyncio.wait(endings, timeout=WATCH_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        finally:
            broken.cancel()
        if self.process.exited.done():
            return LaunchError(f"{self.process.describe_exit()}.")
        return LaunchError("ran out of memory, and could no longer compute.")

    async def _wait_until_out_of_memory(self, server: Server) -> None:
        """The log alone is no proof: the engine may have recovered, or be quoting a prompt."""
        can_compute = ENGINES[self.config.engine].can_compute
        while not self._is_out_of_memory:
            await self._memory_warning.wait()
            self._memory_warning.clear()
            with suppress(BackendError):  # it is busy, or has crashed
                self._is_out_of_memory = can_compute is not None and not await can_compute(server.get)

    async def end(self, name: str) -> str:
        """Save what is to persist, stop the whole process group, and return what can safely be told of its log."""
        with self._placing.ending():
            if not self.process:
                return ""
            has_crashed = self.process.exited.done()
            await self._save_and_stop(self.process, name)
            died_of_memory = has_crashed and self.process.has_seen_prompts and self.process.ran_out_of_memory()
            if died_of_memory or self._is_out_of_memory:
                await self._placing.step_down(name)
            return self.describe_log()

    def describe_log(self) -> str:
        return self.process.describe_log() if self.process else ""

    async def _save_and_stop(self, process: EngineProcess, name: str) -> None:
        slots = self.slots
        try:
            if slots and not process.exited.done() and not self._is_out_of_memory:
                await slots.save_all(name)
        finally:
            self.slots = None
            await process.stop()
        if slots:
            slots.discard_draft()

    def _savable(self, launch: Launch, name: str) -> Savable | None:
        if not (launch.savable and self._files.keeps(name)):
            return None
        try:
            self._files.make_folder()
        except OSError as error:
            log.warning("%s runs without `cache.persist`: %s", name, error)
            return None
        return launch.savable

    async def _wait_until_it_tells(self, server: Server, process: EngineProcess) -> Capabilities:
        has_started = ENGINES[self.config.engine].has_started
        interval_seconds = 0.02
        while not process.exited.done():
            with suppress(BackendError):
                if await has_started(server.get):
                    return await server.probe(self.config) or Capabilities()
            await asyncio.wait([process.exited], timeout=interval_seconds)
            interval_seconds = min(1.1 * interval_seconds, 0.5)
        await process.stop()  # which also reads its log to the end
        raise LaunchError(f"{process.describe_exit()} while starting.")


@contextmanager
def _as_launch_error() -> Iterator[None]:
    try:
        yield
    except (ModelError, OSError) as error:
        raise LaunchError(f"could not be launched: {error}") from error


def refuse_if_exposed(hosts: set[str], settings: Sequence[str]) -> None:
    """Some servers listen on every address unless they are told otherwise. One that the user named is allowed."""
    for host in hosts:
        if not ip_address(host).is_loopback and not any(host in setting for setting in settings):
            raise LaunchError(
                f"listens on {host}, where other machines can reach it, and was stopped. "
                f"Make its `command` listen on {LOOPBACK}, or name {host} there."
            )


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
