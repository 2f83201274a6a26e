"""Carrying llama.cpp's slots from one life of the engine to the next. A failure here costs only a cache miss."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from backends.engines.answers import count_at
from backends.engines.engine import Get
from backends.interface import BackendError
from backends.launched.state_files import StateFiles

log = logging.getLogger(__name__)

SAVE_SECONDS = 10.0
RESTORE_SECONDS = 20.0


class SavedSlots:
    """The state of one running engine."""

    def __init__(self, files: StateFiles, identity: str, get: Get) -> None:
        self._files = files
        self._identity = identity
        self._get = get
        self._restored: dict[int, Path] = {}

    async def restore(self, name: str, slots: int) -> None:
        async with _at_best("restore", name, RESTORE_SECONDS):
            for path in self._files.of(name):
                # From slot 0 up, because the engine gives new conversations the highest slots first.
                slot = len(self._restored)
                if slot < slots and await self._files.is_usable(path, self._identity) and await self._load(slot, path):
                    self._restored[slot] = path
                else:
                    path.unlink(missing_ok=True)
        if self._restored:
            log.info("%s has its KV state back in %d of %d slots", name, len(self._restored), slots)

    async def save(self, name: str) -> None:
        if not self._files.keeps(name):
            return
        async with _at_best("save", name, SAVE_SECONDS):
            self._files.make_folder()
            now = time.time()
            for age, slot in enumerate(await self._used_slots()):
                await self._save_slot(name, slot, used_at=now - age / 1000)

    def discard_draft(self, name: str) -> None:
        """For when the engine has ended, and cannot finish a write that was given up on."""
        with suppress(OSError):  # the next restore tries again
            self._files.draft(name).unlink()

    async def _load(self, slot: int, path: Path) -> bool:
        try:
            return await self._get(f"/slots/{slot}?action=restore", {"filename": path.name}) is not None
        except BackendError:
            path.unlink(missing_ok=True)  # it may be what stopped the engine, and must not stop the next one
            raise

    async def _used_slots(self) -> list[int]:
        """The latest first. A slot that was restored and never used still has its file."""
        slots = await self._get("/slots")
        if not isinstance(slots, list):
            raise OSError("the engine does not list its slots")
        tasks = [(count_at(slot, "id_task"), number) for number, slot in enumerate(slots) if "id_task" in slot]
        return [number for _, number in sorted(tasks, key=lambda task: task[0] or 0, reverse=True)]

    async def _save_slot(self, name: str, slot: int, used_at: float) -> None:
        answer = await self._get(f"/slots/{slot}?action=save", {"filename": self._files.draft(name).name})
        if answer is None:
            raise OSError(f"the engine could not write to {self._files.folder}")
        if not count_at(answer, "n_saved"):
            return
        saved = await self._files.publish(name, self._identity, used_at)
        if not saved:
            log.info("%s: a conversation's KV state is larger than `cache.persist_limit`, and is not kept", name)
        elif (outdated := self._restored.get(slot, saved)) != saved:
            outdated.unlink(missing_ok=True)
        await self._files.tidy()


@asynccontextmanager
async def _at_best(action: str, name: str, seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (BackendError, OSError) as error:
        log.warning("%s could not %s all its KV state: %s", name, action, str(error) or f"it took over {seconds:g} s")
