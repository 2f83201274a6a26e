"""The GPUs that a build of llama.cpp lists, and which of them a model should use."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from backends.llama.binary import output_of

MIB = 2**20
_SMALLEST_RESERVE_BYTES, _LARGEST_RESERVE_BYTES = 256 * MIB, 1024 * MIB
_RESERVE_SHARE = 0.03
"""Of a GPU's memory, left for its driver."""
_LARGEST_CUDA_CONTEXT_BYTES = 530 * MIB  # an H100's; it grows with the size of the chip
_LISTED = re.compile(r"^\s+(\S+): (.*) \((\d+) MiB, (\d+) MiB free\)$", re.MULTILINE)
# The listing does not say which devices take their memory from RAM, so they are known by name.
_UNIFIED = re.compile(
    r"Apple|llvmpipe|SwiftShader|Tegra|Orin|Thor|GB10|Adreno|Mali|V3D|Iris|U?HD Graphics"
    r"|Radeon(\(TM\))? (Vega \d+ )?Graphics|Radeon(\(TM\))? (\d{3}M|8\d{3}S)|Intel\(R\) (Arc\((TM|tm)\) )?Graphics"
)
# A driver that is older than a card gives it the generic name of an integrated GPU. The chip's name tells them apart.
_DISCRETE_CHIP = re.compile(
    r"\b(NAVI\d+|POLARIS\d+|VEGA[12]0|SIENNA_CICHLID|NAVY_FLOUNDER|DIMGREY_CAVEFISH|BEIGE_GOBY|ARCTURUS|ALDEBARAN"
    r"|GFX(90[068A]|94\d|95\d|101[0-2]|103[0124]|110[0-2]|12\d\d)|DG[12]|BMG)\b",
    re.IGNORECASE,
)
_SOFTWARE = re.compile(r"llvmpipe|SwiftShader")
# Vulkan lists every maker's cards, so it repeats those that the maker's own, faster back end has listed.
_CARDS_OF_BACKEND = {
    "CUDA": re.compile(r"NVIDIA|GeForce|Quadro|Tesla|\b[RG]TX\b"),
    "ROCm": re.compile(r"AMD|Radeon"),
    "SYCL": re.compile(r"Intel"),
    "MTL": re.compile(r"Apple"),
}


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
    description: str = ""
    driver_bytes: int = 0
    """What each process pays for using it at all. `free_bytes` is what was left after one had paid. Zero if unknown."""

    @property
    def overhead_bytes(self) -> int:
        """What an engine takes beside its buffers, and a cap must cover."""
        return self.driver_bytes and self.driver_bytes + _SMALLEST_RESERVE_BYTES

    @property
    def backend(self) -> str:
        """CUDA, Vulkan, MTL and so on."""
        return self.name.rstrip("0123456789")

    @property
    def is_software(self) -> bool:
        """The CPU, posing as a GPU."""
        return _SOFTWARE.search(self.description) is not None

    @property
    def is_metal(self) -> bool:
        return self.backend in ("MTL", "Metal") or self.description.startswith("Apple")


def list_devices(binary: Path, env: Mapping[str, str]) -> tuple[Device, ...]:
    """As `binary` sees them with `env` as its whole environment."""
    listing = output_of(binary, ["--list-devices"], env)
    return tuple(
        Device(
            name,
            int(free_mib) * MIB,
            int(total_mib) * MIB,
            is_unified=_is_unified(name, description, listing.stderr),
            reserve_bytes=_reserve_bytes(int(total_mib) * MIB),
            description=description,
            driver_bytes=_driver_bytes(name, (int(total_mib) - int(free_mib)) * MIB),
        )
        for name, description, total_mib, free_mib in _LISTED.findall(listing.stdout)
        if int(total_mib)  # BLAS is listed too, with no memory
    )


def worth_using(listed: Sequence[Device]) -> tuple[Device, ...]:
    """Each card once, through its best back end. An integrated GPU is left out when there is a discrete one."""
    devices = [device for device in listed if not any(_repeats(device, other) for other in listed)]
    return tuple([device for device in devices if not device.is_unified] or devices)


def _reserve_bytes(total_bytes: int) -> int:
    return min(max(_SMALLEST_RESERVE_BYTES, round(total_bytes * _RESERVE_SHARE)), _LARGEST_RESERVE_BYTES)


def _driver_bytes(name: str, used_bytes: int) -> int:
    """On an idle card, all that is in use is the CUDA context of the process that lists it."""
    return min(used_bytes, _LARGEST_CUDA_CONTEXT_BYTES) if name.startswith("CUDA") else 0


def _repeats(device: Device, other: Device) -> bool:
    cards = _CARDS_OF_BACKEND.get(other.backend)
    if device.backend != "Vulkan" or cards is None or device.is_unified != other.is_unified:
        return False
    return device.description == other.description or cards.search(device.description) is not None


def _is_unified(name: str, description: str, driver_log: str) -> bool:
    # ROCm names the chip only in its log, as in "Device 0: AMD Radeon Graphics, gfx1201 (0x1201)".
    logged = re.search(rf"Device {name.removeprefix('ROCm')}: .*", driver_log) if name.startswith("ROCm") else None
    is_discrete = _DISCRETE_CHIP.search(f"{description} {logged[0] if logged else ''}")
    return _UNIFIED.search(description) is not None and not is_discrete
