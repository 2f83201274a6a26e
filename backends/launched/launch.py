"""One life of a launched engine: from its config to a server that answers, and to its end."""

from __future__ import annotations

import asyncio
import logging
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from backends.config import BackendConfig
from backends.engines import ENGINES
from backends.engines.arguments import option
from backends.engines.engine import Launch, LaunchError, Savable
from backends.interface import Abilities, BackendError
from backends.launched.persist import SavedSlots
from backends.launched.placing import Placing
from backends.launched.process import EngineProcess
from backends.launched.state_files import StateFiles
from backends.models.errors import ModelError
from backends.relay import Relay
from backends.server import Server
from backends.threads import in_thread

log = logging.getLogger(__name__)

_LAUNCH_SETTINGS = (
    "engine", "model", "serves", "context", "vram", "chat_template", "args", "env", "binary", "python", "api_key",
)  # fmt: skip


def launch_alike(one: BackendConfig, other: BackendConfig) -> bool:
    return all(getattr(one, setting) == getattr(other, setting) for setting in _LAUNCH_SETTINGS)


class Life:
    """Every failure is a `LaunchError`. Whatever happened, `end` must follow."""

    def __init__(self, config: BackendConfig, relay: Relay, files: StateFiles, placing: Placing) -> None:
        self.config = config
        self.abilities = Abilities()
        self.process: EngineProcess | None = None
        self._relay = relay
        self._files = files
        self._placing = placing
        self._slots: SavedSlots | None = None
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
        """Plan, wait for room, and load. An engine that runs out of memory is tried again with more offloaded."""
        while True:
            with _as_launch_error():
                placement = await self._placing.claim(launch.sizing, name)
            try:
                server = await self._load(launch, placement, name)
            except LaunchError:
                if not (self.process and self.process.ran_out_of_memory() and await self._placing.step_down(name)):
                    raise
            else:
                assert self.process
                self._placing.loaded(launch.sizing.allocated(self.process.take_start_log()))
                return server

    async def _load(self, launch: Launch, placement: Sequence[str], name: str) -> Server:
        # Chosen only now: a port that was free before a long download may not be after it.
        port = option(self.config.args, "--port") or _free_port()
        savable = self._savable(launch, name)
        saving = [*savable.flags, str(self._files.folder)] if savable else []
        # The user's arguments come last, where they win.
        command = [*launch.command, *placement, *saving, "--host", "127.0.0.1", "--port", port, *self.config.args]
        env = {**launch.env, **self.config.env, launch.key_variable: self._key}
        try:
            self.process = EngineProcess(command, env, writes_prompts=savable is not None)
        except (OSError, ValueError) as error:
            raise LaunchError(f"could not be launched: {error}. Check its `binary` or `python`.") from error
        server = Server(f"http://127.0.0.1:{port}", self._key, self.config, self._relay)
        try:
            async with asyncio.timeout(self.config.timeouts.load):
                told = await self._wait_until_it_tells(server, self.process)
        except TimeoutError:
            raise LaunchError(f"was not ready after {self.config.timeouts.load:g} s (`timeouts.load`).") from None
        self.abilities = replace(told, serves=told.serves or launch.serves, context=told.context or launch.context)
        if savable:
            slots = SavedSlots(self._files, savable.identity, server.get)
            await slots.restore(name, self.abilities.slots or 1)
            self._slots = slots
        return server

    async def wait_for_crash(self) -> LaunchError:
        assert self.process
        await asyncio.wait([self.process.exited])
        return LaunchError(f"{self.process.describe_exit()}.")

    async def end(self, name: str) -> str:
        """Save what is to persist, stop the whole process group, and return what can safely be told of its log."""
        with self._placing.ending():
            if not self.process:
                return ""
            has_crashed = self.process.exited.done()
            await self._save_and_stop(self.process, name)
            if has_crashed and self.process.has_seen_prompts and self.process.ran_out_of_memory():
                await self._placing.step_down(name)
            return self.process.describe_log()

    async def _save_and_stop(self, process: EngineProcess, name: str) -> None:
        try:
            if self._slots and not process.exited.done():
                await self._slots.save(name)
        finally:
            await process.stop()
        if self._slots:
            self._slots.discard_draft(name)

    def _savable(self, launch: Launch, name: str) -> Savable | None:
        if not (launch.savable and self._files.keeps(name)):
            return None
        try:
            self._files.make_folder()
        except OSError as error:
            log.warning("%s runs without `cache.persist`: %s", name, error)
            return None
        return launch.savable

    async def _wait_until_it_tells(self, server: Server, process: EngineProcess) -> Abilities:
        is_ready = ENGINES[self.config.engine].is_ready
        interval_seconds = 0.02
        while not process.exited.done():
            with suppress(BackendError):
                if await is_ready(server.get):
                    return await server.probe(self.config) or Abilities()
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


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
