"""Faster prefill for a model that has experts in RAM.

For each batch of a prompt, the engine copies those experts to the GPU. The copy takes most of the time, so it pays to
make it seldom, with a larger batch, and quickly, from pinned memory. Both were measured only with CUDA.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from backends.engines.arguments import option
from backends.placement.hardware import Hardware
from backends.placement.options import BATCH, LOAD_MODE, MICRO_BATCH, read_options

if TYPE_CHECKING:
    from backends.placement.planner import Plan

_BATCH_TOKENS = (2048, 1024)
_KEPT_DECODE_SHARE = 0.9
"""Of the predicted decode speed, which a larger batch must leave."""
_PINNED_RAM_SHARE = 2 / 3
"""Of free RAM. Pinned memory cannot be paged out to make room for other programs."""


def batch_arguments(hardware: Hardware, args: Sequence[str], plan_with: Callable[[Sequence[str]], Plan]) -> list[str]:
    """The largest batch that costs decoding little: its buffer takes the room of some experts."""
    if option(args, *BATCH, *MICRO_BATCH) is not None or not _copies_experts(usual := plan_with([]), hardware, args):
        return []
    for tokens in _BATCH_TOKENS:
        made = plan_with(arguments := [MICRO_BATCH[-1], str(tokens)])
        is_as_whole = made.fits and made.gpu_layers >= usual.gpu_layers and made.disk_bytes <= usual.disk_bytes
        if is_as_whole and made.decode_tokens_per_second >= usual.decode_tokens_per_second * _KEPT_DECODE_SHARE:
            return arguments
    return []


def pinning_arguments(made: Plan, hardware: Hardware, args: Sequence[str]) -> list[str]:
    """The engine pins the weights in RAM if it does not map their file."""
    has_room = made.ram_bytes + made.disk_bytes <= hardware.ram_bytes * _PINNED_RAM_SHARE
    is_left_to_us = option(args, *LOAD_MODE) is None
    return ["--no-mmap"] if has_room and is_left_to_us and _copies_experts(made, hardware, args) else []


def _copies_experts(made: Plan, hardware: Hardware, args: Sequence[str]) -> bool:
    cards = {device.name for device in hardware.devices if device.backend == "CUDA" and not device.is_unified}
    uses_card = any(tier.name in cards for tier in made.tiers)
    is_offloaded = option(args, "--no-op-offload") is None
    return uses_card and is_offloaded and made.cpu_expert_layers > 0 and not read_options(args).is_hand_placed
