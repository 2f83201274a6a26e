"""The values that are worth trying for each setting, on this build and machine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import psutil

from backends.engines.llama_launch import Launcher
from backends.engines.llama_speculation import draft_arguments
from backends.interface import MemoryUse
from backends.llama.devices import MIB
from backends.placement.bandwidth import engine_threads
from backends.tuning.settings import Setting, is_left_to_us

# The lengths of a match and its draft. A GPU checks a long draft nearly as fast as a short one, and a CPU does not.
_GPU_DRAFTS = ((8, 32), (16, 127))
_CPU_DRAFTS = ((10, 20), (12, 63))
_EXPERT_CACHE_SHARES = (0.25, 0.5)


class Variant(NamedTuple):
    setting: Setting
    label: str
    arguments: tuple[str, ...]


def variants(launcher: Launcher, memory: MemoryUse) -> list[Variant]:
    """The likeliest gains come first, since time may run out. Each setting also has its default."""
    found = [
        variant
        for variant in _all(launcher, memory)
        if is_left_to_us(variant.setting, launcher.config)
        and all(word in launcher.flags for word in variant.arguments if word.startswith("--"))
    ]
    settings = dict.fromkeys(variant.setting for variant in found)
    return [*found, *(Variant(setting, "default", launcher.defaults.get(setting, ())) for setting in settings)]


def _all(launcher: Launcher, memory: MemoryUse) -> Iterator[Variant]:
    gpu_bytes, ram_bytes = memory.planned_bytes["gpu"], memory.planned_bytes["ram"]
    has_experts_in_ram = bool(gpu_bytes and memory.cpu_expert_layers)
    uses_cpu = has_experts_in_ram or ram_bytes > gpu_bytes / 4
    # The planner makes room for a larger batch, or for an expert cache, by moving more experts to RAM.
    for size in (2048, 4096, 1024, 512, 256) if gpu_bytes else (1024, 256):
        if size <= launcher.model.context:
            arguments = ("--ubatch-size", str(size), "--batch-size", str(max(size, 2048)))
            yield Variant("batch size", str(size), arguments)
    if has_experts_in_ram:
        sizes_mib = [round(gpu_bytes * share / MIB) for share in _EXPERT_CACHE_SHARES]
        yield from _numbered("expert cache", "--moe-cache-mib", sizes_mib, " MiB")
    if uses_cpu:
        cores, threads = engine_threads(), psutil.cpu_count() or 1
        yield from _numbered("threads", "--threads", _others(cores, [cores - 1, cores * 3 // 4, cores // 2]))
        yield from _numbered("prompt threads", "--threads-batch", _others(1, [cores, min(threads, 2 * cores)]))
    yield from _speculation(launcher, _CPU_DRAFTS if uses_cpu else _GPU_DRAFTS)
    yield Variant("flash attention", "off", ("--flash-attn", "off"))
    if uses_cpu:
        yield Variant("repacking", "off", ("--no-repack",))


def _speculation(launcher: Launcher, lengths: Iterable[tuple[int, int]]) -> Iterator[Variant]:
    model, flags, default = launcher.model, launcher.flags, launcher.defaults["speculation"]
    if not default:
        return
    if (ngrams := draft_arguments(model, flags, with_mtp=False)) != default:
        yield Variant("speculation", "without MTP", ngrams)
    for match, draft in lengths:
        arguments = draft_arguments(model, flags, match_tokens=match, draft_tokens=draft)
        yield Variant("speculation", f"{draft} tokens after a match of {match}", arguments)
    yield Variant("speculation", "off", ())


def _numbered(setting: Setting, flag: str, values: Iterable[int], unit: str = "") -> Iterator[Variant]:
    return (Variant(setting, f"{value}{unit}", (flag, str(value))) for value in values)


def _others(default: int, counts: Sequence[int]) -> list[int]:
    return [count for count in dict.fromkeys(counts) if count > 0 and count != default]
