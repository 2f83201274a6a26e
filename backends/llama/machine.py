"""What this machine has, as far as can be told without llama.cpp."""

import os
import platform
import re
import subprocess
import sys
from ctypes.util import find_library
from functools import cache
from pathlib import Path
from typing import Literal

Accelerator = Literal["cuda", "rocm", "vulkan", "metal", "cpu"]


@cache
def instruction_sets() -> frozenset[str]:
    """What the processor can run. Code compiled for one machine is safe on any that has all of these."""
    if sys.platform == "darwin":
        chip = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True)
        return frozenset([platform.machine(), chip.strip()])
    listed = re.search(r"^(?:flags|Features|isa)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return frozenset([platform.machine(), *(listed[1].split() if listed else [platform.node()])])


def likely_accelerators() -> list[Accelerator]:
    """The best first. A driver's presence is only a hint: the proof is a build that lists a device."""
    if sys.platform == "darwin":
        return ["metal" if platform.machine() == "arm64" else "cpu"]
    has_cuda = cuda_version() is not None
    hints: dict[Accelerator, bool] = {
        "cuda": has_cuda,
        "rocm": Path("/dev/kfd").exists() and (Path("/opt/rocm").exists() or find_library("amdhip64") is not None),
        "vulkan": has_cuda or any(Path("/dev/dri").glob("renderD*")) or "GGML_VK_VISIBLE_DEVICES" in os.environ,
        "cpu": True,
    }
    return [accelerator for accelerator, is_hinted in hints.items() if is_hinted]


def cuda_version() -> tuple[int, ...] | None:
    """The newest CUDA that the NVIDIA driver runs."""
    import rattler

    packages = (package.into_generic() for package in rattler.VirtualPackage.detect())
    version = next((package.version for package in packages if package.name.normalized == "__cuda"), None)
    return None if version is None else tuple(map(int, str(version).split(".")))
