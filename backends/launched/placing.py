"""From a launch's plan to a lease on the memory that it needs, with more offloaded after each time that ran out."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from backends.engines.engine import Footprint, LaunchError, Sizing
from backends.interface import MemoryUse, Tier
from backends.models.errors import ModelError
from backends.sharing.memory import Lease
from backends.threads import in_thread

log = logging.getLogger(__name__)

MAX_STEPS_DOWN = 3


class Placing:
    """It lasts as long as the launch settings do, so a placement that has failed is not tried in a later life."""

    def __init__(self, lease: Lease) -> None:
        self.memory_use: MemoryUse | None = None
        self._lease = lease
        self._steps_down = 0
        self._latest: tuple[Sizing, Footprint] | None = None

    async def fit(self, sizing: Sizing, steps_down: int = 0) -> Footprint:
        room = await self._lease.memory.room(sizing.survey)
        return await in_thread(lambda: sizing.fit(room, steps_down))

    async def claim(self, sizing: Sizing, name: str, *, saves_state: bool) -> Sequence[str]:
        """Returns the engine's arguments, once the memory that they call for is ours.

        An engine that saves its state keeps idle conversations on disk, and so has no prompt cache.
        """
        footprint = await self.fit(sizing, self._steps_down)
        self._latest, self.memory_use = (sizing, footprint), footprint.use
        self._lease.use.expect(footprint.weight_bytes, footprint.use.decode_tokens_per_second)
        cache = None if saves_state else footprint.prompt_cache
        cache_bytes = await self._lease.take(footprint.needs, cache.default_bytes if cache else 0)
        log.info("%s is loading", name)
        if cache and cache_bytes < cache.default_bytes:
            return [*footprint.arguments, *cache.arguments_for(cache_bytes)]
        return footprint.arguments

    def loaded(self, allocated_bytes: Mapping[Tier, int]) -> None:
        self._lease.serve()
        self._report(allocated_bytes)

    async def step_down(self, name: str) -> bool:
        """After running out of memory: whether the next claim will ask less of the GPUs."""
        if not self._latest or self._steps_down >= MAX_STEPS_DOWN:
            return False
        sizing, failed = self._latest
        try:
            smaller = await self.fit(sizing, self._steps_down + 1)
        except (LaunchError, ModelError, OSError):  # the engine's own failure is the one to report
            return False
        if smaller.use.planned_bytes.get("gpu", 0) >= failed.use.planned_bytes.get("gpu", 0):
            return False
        self._steps_down += 1
        log.warning("%s ran out of memory: offloading more (%d of %d)", name, self._steps_down, MAX_STEPS_DOWN)
        return True

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Around the stopping of the engine: its memory is free only afterwards."""
        self._lease.end()
        try:
            yield
        finally:
            self._lease.give_back()
            self._report({})

    def _report(self, allocated_bytes: Mapping[Tier, int]) -> None:
        self.memory_use = self.memory_use and replace(self.memory_use, allocated_bytes=allocated_bytes)
