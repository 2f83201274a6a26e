"""What a user's own llama-server arguments change about memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backends.engines.arguments import option
from backends.llama.devices import MIB
from backends.models.errors import ModelError
from backends.models.tensor_types import TENSOR_TYPES

CONTEXT = ("-c", "--ctx-size")
GPU_LAYERS = ("-ngl", "--gpu-layers", "--n-gpu-layers")
CPU_MOE = ("-cmoe", "--cpu-moe")
N_CPU_MOE = ("-ncmoe", "--n-cpu-moe")
OVERRIDE_TENSOR = ("-ot", "--override-tensor")
TENSOR_SPLIT = ("-ts", "--tensor-split")
SPLIT_MODE = ("-sm", "--split-mode")
MAIN_GPU = ("-mg", "--main-gpu")
DEVICE = ("-dev", "--device")
KEY_TYPE = ("-ctk", "--cache-type-k")
VALUE_TYPE = ("-ctv", "--cache-type-v")
THREADS = ("-t", "--threads")
BATCH = ("-b", "--batch", "--batch-size")
MICRO_BATCH = ("-ub", "--ubatch", "--ubatch-size")  # the second is how LLAMA_ARG_UBATCH spells it
LOAD_MODE = ("-lm", "--load-mode", "--mmap", "--no-mmap", "--mlock", "-dio", "--direct-io")
FLASH_ATTENTION = ("-fa", "--flash-attn")
EXPERT_CACHE = ("--moe-cache-mib",)
NO_KV_OFFLOAD = ("-nkvo", "--no-kv-offload")
_PLACEMENT = (*GPU_LAYERS, *CPU_MOE, *N_CPU_MOE, *OVERRIDE_TENSOR, *TENSOR_SPLIT, *SPLIT_MODE, *MAIN_GPU)
_COMPANIONS = (("-mm", "--mmproj"), ("-md", "--model-draft", "--spec-draft-model"), ("--lora",))


@dataclass(frozen=True, slots=True)
class EngineOptions:
    key_bytes: float
    """For each element of the KV cache."""
    value_bytes: float
    batch_tokens: int
    slots: int
    has_flash_attention: bool
    has_full_windows: bool
    offloads_kv: bool
    is_mapped: bool
    """Whether the weights are used from the memory-mapped file, rather than read into buffers."""
    can_page: bool
    """Whether weights may stay on disk until they are needed."""
    expert_cache_bytes: int
    """Kept on the GPUs for the most used of the experts that are in RAM."""
    devices: tuple[str, ...] | None
    has_mtp_draft: bool
    companion_bytes: int
    """Other files that are loaded beside the model, such as its image projector."""
    is_hand_placed: bool


def read_options(args: Sequence[str]) -> EngineOptions:
    """With llama-server's defaults."""
    devices = option(args, *DEVICE)
    companions = [Path(file) for names in _COMPANIONS if (file := option(args, *names))]
    load_mode = option(args, "-lm", "--load-mode") or "auto"
    is_mapped = option(args, "--no-mmap", "-dio", "--direct-io") is None and load_mode not in ("none", "mlock", "dio")
    return EngineOptions(
        key_bytes=_element_bytes(args, KEY_TYPE),
        value_bytes=_element_bytes(args, VALUE_TYPE),
        batch_tokens=min(number(args, MICRO_BATCH) or 512, number(args, BATCH) or 2048),
        slots=number(args, ("-np", "--parallel")) or 4,
        has_flash_attention=option(args, *FLASH_ATTENTION) not in ("off", "0", "false", "disabled"),
        has_full_windows=option(args, "--swa-full") is not None,
        offloads_kv=option(args, *NO_KV_OFFLOAD) is None,
        is_mapped=is_mapped,
        can_page=is_mapped and option(args, "--mlock") is None and "mlock" not in load_mode,
        expert_cache_bytes=(number(args, EXPERT_CACHE) or 0) * MIB,
        devices=None if devices is None else tuple(devices.split(",")),
        has_mtp_draft="draft-mtp" in (option(args, "--spec-type") or ""),
        companion_bytes=sum(file.stat().st_size for file in companions if file.is_file()),
        is_hand_placed=option(args, *_PLACEMENT) is not None,
    )


def number(args: Sequence[str], names: Sequence[str]) -> int | None:
    """None also for the engine's ways to say "you choose": -1, auto and all."""
    value = option(args, *names)
    return int(value) if value and value.isdecimal() else None


def _element_bytes(args: Sequence[str], names: Sequence[str]) -> float:
    name = option(args, *names) or "f16"
    for kind in TENSOR_TYPES.values():
        if kind.name == name.upper():
            return kind.block_bytes / kind.block
    raise ModelError(f"{names[-1]} {name} is not a cache type. The usual ones are f16, q8_0 and q4_0.")
