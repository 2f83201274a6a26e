"""The process: listening, reloading on a save or SIGHUP, and draining on SIGTERM."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from operator import attrgetter
from pathlib import Path

import uvicorn

from gateway.config.model import Config, ServerConfig
from gateway.config.watch import changes
from gateway.errors import UserError
from gateway.policy import Policy
from gateway.stoker import Stoker, running
from gateway.telemetry.output import LineWriter
from gateway.telemetry.tracing import tracing
from gateway.web.app import App
from gateway.web.connection import Connection

log = logging.getLogger(__name__)

BACKLOG = 4096
ACCEPTS_AT_ONCE = 16
"""libuv accepts one connection for each listening socket in a turn of the loop. A busy loop makes few turns."""
MAX_OPEN_FILES = 10_240
IDLE_CONNECTION_SECONDS = 120
"""Longer than clients keep theirs, so that it is they who close, and no request is sent into a closing connection."""
_READ_AT_START = (
    "server.host",
    "server.port",
    "server.drain",
    "state_dir",
    "database",
    "cache.memory",
    "cache.keep_warm_memory",
)


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are ours: the ledger and the engines must be closed after the server


async def serve(path: Path | None, read: Callable[[], Config], access_log: LineWriter) -> None:
    """Serve until told to stop. `read` gives the config as it now stands at `path`."""
    saves = changes(path) if path else None
    config = read()
    _allow_many_sockets()
    with _listen(config.server) as listener, tracing() as traces:
        async with running(config, traces) as stoker:
            server = http_server(stoker, access_log)
            reloads = Reloads(stoker, read)
            background = [asyncio.create_task(reloads.run()), asyncio.create_task(stoker.prune_ledger())]
            if saves:
                background.append(asyncio.create_task(reloads.watch(saves)))

            def stop() -> None:
                server.force_exit = server.should_exit  # the second time, at once
                server.should_exit = stoker.is_draining = True

            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGHUP, reloads.request)
            loop.add_signal_handler(signal.SIGTERM, stop)
            loop.add_signal_handler(signal.SIGINT, stop)
            log.info("Listening on %s/v1", config.server.model_copy(update={"port": listener.getsockname()[1]}).url)
            stoker.fleet.preload()
            # While the ledger's thread runs, the loop waits this long at each of a request's steps, and the reverse.
            sys.setswitchinterval(0.0002)
            gc.freeze()  # what start-up made is never garbage, so collections need not walk it
            gc.set_threshold(20_000)  # requests leave few cycles, and their records outlive them briefly
            try:
                await server.serve([listener, *(listener.dup() for _ in range(ACCEPTS_AT_ONCE - 1))])
            finally:
                unfinished = [*background, *server.server_state.tasks]
                for task in unfinished:
                    task.cancel()
                await asyncio.wait(unfinished)  # each request settles as it ends


@contextlib.asynccontextmanager
async def serving_briefly(config: Config, port: int) -> AsyncIterator[str]:
    """Serve one command, on loopback, at this port or else a free one. Gives the URL."""
    _allow_many_sockets()
    try:
        listener = _listen(ServerConfig(port=port))
    except UserError:
        listener = _listen(ServerConfig(port=0))
    with listener:
        async with running(config) as stoker:
            stoker.is_temporary = True
            server = http_server(stoker)
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield ServerConfig(port=listener.getsockname()[1]).url
            finally:
                server.should_exit = stoker.is_draining = True
                await serving


class Reloads:
    def __init__(self, stoker: Stoker, read: Callable[[], Config]) -> None:
        self._stoker = stoker
        self._read = read
        self._first = stoker.policy.config
        self._wanted = asyncio.Event()

    def request(self) -> None:
        self._wanted.set()

    async def watch(self, saves: AsyncIterator[None]) -> None:
        async for _ in saves:
            self.request()

    async def run(self) -> None:
        while await self._wanted.wait():
            self._wanted.clear()
            try:
                await self._reload()
                self._stoker.config_error = None
            except UserError as error:
                self._stoker.config_error = str(error)
                log.error("The config was not reloaded; the old one stays in force.\n%s", error)
            except Exception:  # whatever one edit does, the next must still be heard
                self._stoker.config_error = "The reload failed; see the log."
                log.exception("The config was not reloaded; the old one stays in force.")

    async def _reload(self) -> None:
        config, first = await asyncio.to_thread(self._read), self._first
        if config.server.host != first.server.host and first.keys and not config.keys:
            raise UserError(f"Stoker still listens on {first.server.host}: restart it to drop the keys.")
        await self._stoker.apply(await asyncio.to_thread(Policy, config))
        self._stoker.fleet.preload()
        log.info("Config reloaded.")
        if waiting := [name for name in _READ_AT_START if attrgetter(name)(config) != attrgetter(name)(first)]:
            log.warning("A change to %s takes effect at the next start.", " and ".join(waiting))


def _listen(server: ServerConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in server.host else socket.AF_INET
    try:
        return socket.create_server((server.host, server.port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise UserError(f"Cannot listen on {server.host}:{server.port}: {error.strerror}. Try --port.") from None


def _allow_many_sockets() -> None:
    """A stream takes two, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(MAX_OPEN_FILES, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def http_server(stoker: Stoker, access_log: LineWriter | None = None) -> uvicorn.Server:
    settings = uvicorn.Config(
        App(stoker, access_log),
        http=Connection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=IDLE_CONNECTION_SECONDS,
        timeout_graceful_shutdown=max(round(stoker.policy.config.server.drain), 1),
    )
    return _Uvicorn(settings)
