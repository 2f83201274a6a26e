"""This machine's memory, without fetching an engine to ask."""

from __future__ import annotations

import re
import subprocess
from dataclasses import replace

from backends.engines.environment import inherited_environment
from backends.llama.choice import own_build, working_builds
from backends.llama.devices import MIB, Device
from backends.llama.machine import likely_accelerators
from backends.placement.hardware import Hardware, detect

_NVIDIA_QUERY = ("nvidia-smi", "--query-gpu=memory.free,memory.total,name", "--format=csv,noheader,nounits")
_NVIDIA_TIMEOUT_S = 10
_METAL_SHARE = 0.75
"""About what macOS lets the GPU take."""


def this_machine() -> Hardware:
    """An installed llama.cpp lists the GPUs. Before there is one, only NVIDIA's and Apple's are seen."""
    env = inherited_environment()
    if build := own_build(None) or next(iter(working_builds(env)), None):
        return detect(build.binary, env)
    host = detect(None, env)
    if "metal" in likely_accelerators():
        size = int(host.ram_total_bytes * _METAL_SHARE)
        return replace(host, devices=(Device("MTL0", size, size, is_unified=True, description="Apple silicon"),))
    return replace(host, devices=_nvidia_cards())


def _nvidia_cards() -> tuple[Device, ...]:
    try:
        listing = subprocess.run(_NVIDIA_QUERY, capture_output=True, text=True, timeout=_NVIDIA_TIMEOUT_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return ()
    cards = re.findall(r"^(\d+), (\d+), (.*)$", listing.stdout, re.MULTILINE)
    return tuple(
        Device(f"CUDA{index}", int(free_mib) * MIB, int(total_mib) * MIB, description=name)
        for index, (free_mib, total_mib, name) in enumerate(cards)
    )
