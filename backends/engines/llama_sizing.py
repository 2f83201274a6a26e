"""Placing a llama.cpp launch by its plan, and reading from its log what it really took."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from backends.config import BackendConfig
from backends.engines.arguments import llama_arguments, option
from backends.engines.engine import Footprint, LaunchError, PromptCache
from backends.engines.environment import engine_environment
from backends.engines.gguf_model import context_of
from backends.interface import MemoryUse, Tier
from backends.llama.binary import spelled_for
from backends.llama.devices import MIB, Device
from backends.models.header import Header
from backends.placement.estimator import engine_estimator
from backends.placement.hardware import Hardware, detect
from backends.placement.options import CONTEXT, number, read_options
from backends.placement.pace import engine_pacer
from backends.placement.planner import Plan, plan
from backends.sharing.pools import ALL_GPUS, RAM, Amounts, gpu_pool

log = logging.getLogger(__name__)

_CACHE_RAM = ("-cram", "--cache-ram")
_PROMPT_CACHE = PromptCache(8192 * MIB, lambda size_bytes: ["--cache-ram", str(size_bytes // MIB)])
_BUFFER = re.compile(r"(\S+) +(model|KV|RS|output|compute|MoE) (?:buffer|cache) size = +([\d.]+) MiB")
_DRY_RUN = re.compile(r"_fit_params|_params_fit")


class LlamaSizing:
    def __init__(
        self,
        config: BackendConfig,
        header: Header,
        binary: Path,
        flags: Collection[str] = (),
        own_args: Sequence[str] = (),
    ) -> None:
        """`own_args` are Stoker's, which name the model's file. Without them, the plan rests on the header alone."""
        self._config = config
        self._header = header
        self._binary = binary
        self._flags = flags
        self._env = engine_environment(config)
        self._args = llama_arguments(config, own_args)
        self._hardware = Hardware((), 0, 0)

    def survey(self) -> Amounts:
        self._hardware = hardware = detect(self._binary, self._env, read_options(self._args).devices)
        gpus = {self._pool(device): device.free_bytes + device.driver_bytes for device in hardware.devices}
        return {RAM: hardware.ram_bytes} | gpus

    def fit(self, room: Amounts, step_down: int) -> Footprint:
        header, seen, file = self._header, self._hardware, option(self._args, "--model")
        devices = tuple(replace(gpu, free_bytes=room[self._pool(gpu)] - gpu.driver_bytes) for gpu in seen.devices)
        cap_bytes = min((cap for cap in (self._config.vram, room.get(ALL_GPUS)) if cap is not None), default=None)
        made = plan(
            header,
            number(self._args, CONTEXT) or context_of(self._config, header),
            replace(seen, devices=devices, ram_bytes=room[RAM]),
            vram_bytes=cap_bytes,
            args=self._args,
            estimator=engine_estimator(self._binary, Path(file), self._args, self._env) if file else None,
            pacer=engine_pacer(self._binary, header, self._args, self._env),
            step_down=step_down,
        )
        if not made.fits:
            is_over_cap = cap_bytes is not None and made.gpu_bytes > cap_bytes
            if is_over_cap or not read_options(self._args).is_hand_placed:
                raise LaunchError(f"does not fit. {made.refusal}")
            log.warning("%s may not fit, but is started as placed. %s", self._config.model, made.refusal)
        planned: dict[Tier, int] = {"gpu": made.gpu_bytes, "ram": made.ram_bytes}
        use = MemoryUse(planned, {}, made.cpu_expert_layers, made.disk_bytes_per_token, made.decode_tokens_per_second)
        cache = _PROMPT_CACHE if "--cache-ram" in self._flags and option(self._args, *_CACHE_RAM) is None else None
        return Footprint(self._needs(made), use, header.total_bytes, spelled_for(self._flags, made.arguments), cache)

    def allocated(self, start_log: str) -> Mapping[Tier, int]:
        sizes = {tensor.name: tensor.bytes for tensor in self._header.tensors}
        # With no output tensor of its own, a model loads its embeddings twice.
        twice_bytes = 0 if "output.weight" in sizes else sizes.get("token_embd.weight", 0)
        return allocated_bytes(start_log, self._header.total_bytes + twice_bytes)

    def _needs(self, made: Plan) -> Amounts:
        own_cache_bytes = (number(self._args, _CACHE_RAM) or 0) * MIB
        needs = {RAM: made.ram_bytes + own_cache_bytes, ALL_GPUS: made.gpu_bytes}
        held = {tier.name: tier.total_bytes for tier in made.tiers}
        for device in self._hardware.devices:
            if size := held.get(device.name):
                needs[self._pool(device)] = size + device.driver_bytes + device.reserve_bytes
                needs[ALL_GPUS] += device.overhead_bytes
                needs[RAM] += size if device.is_unified else 0
        return needs

    def _pool(self, device: Device) -> str:
        if device.backend != self._hardware.devices[0].backend:  # each back end numbers its devices from 0
            return device.name
        return gpu_pool(int(re.sub(r"\D", "", device.name) or 0), self._env)


def allocated_bytes(start_log: str, weight_bytes: int) -> Mapping[Tier, int]:
    """Empty if the log lists no buffers."""
    real_load = _DRY_RUN.split(start_log)[-1]
    buffers: Counter[tuple[str, str]] = Counter()
    for device, kind, mib in _BUFFER.findall(real_load):
        # A compute buffer is told again each time it is reserved. The others are told once for each part.
        buffers[device, kind] = round(float(mib) * MIB) + (0 if kind == "compute" else buffers[device, kind])
    if mapped := buffers.pop(("CPU_Mapped", "model"), 0):
        # It tells the stretch of the file that is mapped, with the tensors in between that were copied elsewhere.
        copied = sum(size for (_, kind), size in buffers.items() if kind == "model")
        buffers["CPU_Mapped", "model"] = min(mapped, max(weight_bytes - copied, 0))
    ram = sum(size for (device, _), size in buffers.items() if device.startswith("CPU") or device.endswith("_Host"))
    return {"gpu": buffers.total() - ram, "ram": ram} if buffers else {}
