"""Running an engine's installer beside the gateway, in a process that ends with it."""

from __future__ import annotations

import asyncio
import logging
import sys
from collections.abc import Callable

from backends.engines.environment import download_settings
from backends.launched.process import EngineProcess

log = logging.getLogger(__name__)


async def run_installer(module: str, tell: Callable[[str], None]) -> bool:
    """Whether it ended well. `tell` hears each line that it prints."""
    env = {**download_settings(r"STOKER_LLAMA_\w+|PIP_INDEX_URL|CONDA_OVERRIDE_\w+"), "PYTHONSAFEPATH": "1"}
    process = EngineProcess([sys.executable, "-m", module], env, on_line=tell)
    try:
        await asyncio.wait([process.exited])
        return process.exited.result() == 0
    finally:
        await process.stop()


class Upgrades:
    """Each installer runs at most once in a gateway's life, whatever becomes of the engine that asked for it."""

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[bool]] = {}

    def start(self, module: str) -> None:
        if module not in self._tasks:
            self._tasks[module] = asyncio.create_task(run_installer(module, lambda line: log.info("%s", line)))

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
