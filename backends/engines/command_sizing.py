"""What a server of the user's own takes. One of unknown size is given the machine to itself."""

from __future__ import annotations

import os.path
import re
from collections.abc import Mapping

from backends.config import BackendConfig
from backends.engines.engine import Footprint
from backends.engines.environment import engine_environment
from backends.engines.measures import free_on_nvidia_gpus, safetensors_bytes
from backends.interface import MemoryUse, Tier
from backends.models.shards import shard_names
from backends.placement.host_memory import host_memory
from backends.sharing.pools import ALL_GPUS, RAM, Amounts

_REPOSITORY = re.compile(r"\w+(?:[.-]\w+)*/\w+(?:[.-]\w+)*", re.ASCII)
_LONGEST_REPOSITORY = 96


class CommandSizing:
    def __init__(self, config: BackendConfig) -> None:
        self._vram_bytes = config.vram
        self._env = engine_environment(config)
        named = {part.rpartition("=")[2] for part in (*config.command[1:], *config.args)}
        self._gpus: Amounts = {}
        self._weight_bytes = sum(map(_weight_bytes, named))

    def survey(self) -> Amounts:
        shown = self._env.get("CUDA_VISIBLE_DEVICES")
        free = free_on_nvidia_gpus(self._env)
        names = map(str, range(len(free))) if shown is None else map(str.strip, shown.split(","))
        self._gpus = {pool: free[pool] for name in names if (pool := f"GPU {name}") in free}
        return {RAM: host_memory()[0], **self._gpus}

    def fit(self, room: Amounts, step_down: int) -> Footprint:
        gpus = {pool: room[pool] for pool in self._gpus}
        all_bytes = sum(gpus.values())
        gpu_bytes = all_bytes if self._vram_bytes is None else int(self._vram_bytes)
        needs = {pool: size * gpu_bytes // all_bytes for pool, size in gpus.items() if size}
        unknown_bytes = 0 if gpu_bytes else room[RAM]
        ram_bytes = 0 if gpus and gpu_bytes else self._weight_bytes or unknown_bytes
        use = MemoryUse({"gpu": gpu_bytes, "ram": ram_bytes})
        return Footprint(needs | {RAM: ram_bytes, ALL_GPUS: gpu_bytes}, use, self._weight_bytes)

    def allocated(self, start_log: str) -> Mapping[Tier, int]:
        return {}


def _weight_bytes(argument: str) -> int:
    """Of the GGUF file, the folder or the downloaded repository that an argument names, if it names one."""
    if argument.lower().endswith(".gguf") and os.path.isfile(argument):  # noqa: PTH113 - never raises
        return os.path.getsize(argument) * len(shard_names(argument))  # noqa: PTH202
    is_repository = len(argument) <= _LONGEST_REPOSITORY and _REPOSITORY.fullmatch(argument)
    return safetensors_bytes(argument) if is_repository or os.path.isdir(argument) else 0  # noqa: PTH112
