"""The memory that a model can use: each GPU's, and the host's."""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from backends.models.errors import ModelError
from backends.placement.bandwidth import Bandwidths, measured_bandwidths
from backends.placement.host_memory import host_memory

MIB = 2**20
_LISTING_TIMEOUT_S = 120  # it starts the GPU drivers
_SMALLEST_RESERVE_BYTES = 256 * MIB
_RESERVE_SHARE = 0.03
_LISTED = re.compile(r"^\s+(\S+): (.*) \((\d+) MiB, (\d+) MiB free\)$", re.MULTILINE)
# The listing does not say which devices take their memory from RAM, so they are known by name.
_UNIFIED = re.compile(
    r"Apple|llvmpipe|SwiftShader|Tegra|Orin|Thor|GB10|Adreno|Mali|V3D|Iris|U?HD Graphics"
    r"|Radeon(\(TM\))? (Vega \d+ )?Graphics|Radeon(\(TM\))? (\d{3}M|8\d{3}S)|Intel\(R\) (Arc\((TM|tm)\) )?Graphics"
)
_SOFTWARE = re.compile(r"llvmpipe|SwiftShader")


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    """The engine's name for it, such as CUDA0."""
    free_bytes: int
    total_bytes: int
    is_unified: bool = False
    """Whatever it holds is also taken from the host's RAM."""
    reserve_bytes: int = 0
    """Left free for what the driver allocates beside the engine's buffers."""
    is_software: bool = False
    """The CPU, posing as a GPU."""


@dataclass(frozen=True, slots=True)
class Hardware:
    devices: tuple[Device, ...]
    ram_bytes: int
    """Free, counting page cache that can be reclaimed."""
    ram_total_bytes: int
    bandwidths: Bandwidths = field(default_factory=Bandwidths)


def detect(binary: Path | None, env: Mapping[str, str]) -> Hardware:
    """This machine now, as `binary` sees it with `env` as its whole environment. No binary, no GPUs."""
    free_bytes, total_bytes = host_memory()
    devices = _devices(binary, env) if binary else ()
    return Hardware(devices, free_bytes, total_bytes, measured_bandwidths(free_bytes))


def _devices(binary: Path, env: Mapping[str, str]) -> tuple[Device, ...]:
    try:
        listing = subprocess.run(
            [binary, "--list-devices"],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_LISTING_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ModelError(f"Cannot list the devices of {binary}: {error}") from error
    devices = [
        Device(
            name,
            int(free_mib) * MIB,
            int(total_mib) * MIB,
            is_unified=_UNIFIED.search(description) is not None,
            reserve_bytes=max(_SMALLEST_RESERVE_BYTES, round(int(total_mib) * MIB * _RESERVE_SHARE)),
            is_software=_SOFTWARE.search(description) is not None,
        )
        for name, description, total_mib, free_mib in _LISTED.findall(listing.stdout)
        if int(total_mib)  # BLAS is listed too, with no memory
    ]
    # The engine leaves an integrated GPU out when there is a discrete one.
    return tuple([device for device in devices if not device.is_unified] or devices)
