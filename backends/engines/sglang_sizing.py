"""What an SGLang launch takes. SGLang places its own weights, and fills its share of each GPU with KV cache."""

from __future__ import annotations

from collections.abc import Mapping

from backends.config import BackendConfig
from backends.engines.arguments import option
from backends.engines.engine import Footprint
from backends.engines.environment import inherited_environment
from backends.engines.measures import free_on_nvidia_gpus, safetensors_bytes
from backends.interface import MemoryUse, Tier
from backends.placement.host_memory import host_memory
from backends.sharing.pools import ALL_GPUS, RAM, Amounts, gpu_pool

STATIC_SHARE = 0.88
"""Of what SGLang uses on a GPU, about this much is the weights and cache that --mem-fraction-static limits."""


class SglangSizing:
    def __init__(self, config: BackendConfig) -> None:
        self._config = config
        self._env = {**inherited_environment(), **config.env}
        first = int(self._number("--base-gpu-id") or 0)
        count = int(self._number("--tp", "--tp-size", "--tensor-parallel-size") or 1)
        self._gpus = [gpu_pool(index, self._env) for index in range(first, first + count)]
        self._is_on_cpu = option(config.args, "--device") == "cpu"

    def survey(self) -> Amounts:
        free = {} if self._is_on_cpu else free_on_nvidia_gpus(self._env)
        return {RAM: host_memory()[0]} | {pool: size for pool, size in free.items() if pool in self._gpus}

    def fit(self, room: Amounts, step_down: int) -> Footprint:
        weight_bytes = safetensors_bytes(self._config.model or "")
        gpus = {pool: room[pool] for pool in self._gpus if pool in room and not self._is_on_cpu}
        share, arguments = 1.0, []
        cap_bytes = min((cap for cap in (self._config.vram, room.get(ALL_GPUS)) if cap is not None), default=None)
        if fraction := self._number("--mem-fraction-static"):
            share = min(fraction, 1.0)
        elif cap_bytes is not None and cap_bytes < sum(gpus.values()):
            share = cap_bytes / sum(gpus.values())
            arguments = ["--mem-fraction-static", f"{STATIC_SHARE * share:.3f}"]
        needs = {pool: int(share * size) for pool, size in gpus.items()}
        gpu_bytes = sum(needs.values())
        ram_bytes = weight_bytes if self._is_on_cpu else int((self._number("--cpu-offload-gb") or 0) * 2**30)
        use = MemoryUse({"gpu": gpu_bytes, "ram": ram_bytes})
        return Footprint(needs | {RAM: ram_bytes, ALL_GPUS: gpu_bytes}, use, weight_bytes, arguments)

    def allocated(self, start_log: str) -> Mapping[Tier, int]:
        return {}

    def _number(self, *names: str) -> float | None:
        value = option(self._config.args, *names) or ""
        return float(value) if value.replace(".", "", 1).isdecimal() else None
