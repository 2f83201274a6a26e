"""The cache index on disk, for `cache.persist`. Whatever goes wrong here costs only a wrong prediction."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path

from xxhash import xxh3_64_hexdigest as digest

from backends.config import BackendConfig
from backends.fleet import Fleet
from backends.private_files import write_private
from backends.threads import in_thread
from cache import saved
from cache.monitor import Monitor
from gateway.policy import Policy

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 60.0
"""So that a crash loses little."""


class IndexFile:
    def __init__(self, state_dir: Path, monitor: Monitor, fleet: Fleet, policy: Callable[[], Policy]) -> None:
        self._path = state_dir / "cache-index"
        self._monitor = monitor
        self._fleet = fleet
        self._policy = policy
        self._saved_lessons = 0

    def load(self) -> None:
        """Before the first request."""
        policy = self._policy()
        if not policy.config.cache.persist:
            return
        addresses = {policy.profiles[name].identity: _address(each) for name, each in policy.config.backends.items()}
        try:
            saved.load(self._monitor, self._path.read_bytes(), addresses, _clock_offset())
        except FileNotFoundError:
            return
        except (OSError, ValueError) as error:
            log.warning("The cache index in %s is not used, so first turns are predicted cold: %s", self._path, error)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SAVE_EVERY_SECONDS)
            if self._monitor.lessons != self._saved_lessons:
                await self.save()

    async def save(self) -> None:
        policy, lessons = self._policy(), self._monitor.lessons
        if not (policy.config.cache.persist and self._fleet.backends):
            return
        sources = {}
        for name, backend in self._fleet.backends.items():
            epochs = [] if backend.config.is_launched else [replica.epoch for replica in backend.status().replicas]
            sources[policy.profiles[name].identity] = saved.Source(_address(backend.config), epochs)
        content = await in_thread(lambda: saved.dump(self._monitor, sources, _clock_offset()))
        if not self._policy().config.cache.persist:
            return
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._path, content)
            self._saved_lessons = lessons
        except OSError as error:
            log.warning("The cache index could not be saved: %s", error)

    def delete_if_unwanted(self) -> None:
        if not self._policy().config.cache.persist:
            self._saved_lessons = 0
            try:
                self._path.unlink(missing_ok=True)
            except OSError as error:
                log.warning("The saved cache index could not be deleted: %s", error)


def _address(config: BackendConfig) -> str:
    return digest(repr((config.engine, config.url)).encode())


def _clock_offset() -> float:
    return time.time() - time.monotonic()
