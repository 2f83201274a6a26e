"""The memory that a model can use: each GPU's, and the host's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from backends.llama.devices import Device, list_devices, worth_using
from backends.placement.bandwidth import Bandwidths, measured_bandwidths
from backends.placement.host_memory import host_memory


@dataclass(frozen=True, slots=True)
class Hardware:
    devices: tuple[Device, ...]
    ram_bytes: int
    """Free, counting page cache that can be reclaimed."""
    ram_total_bytes: int
    bandwidths: Bandwidths = field(default_factory=Bandwidths)
    unused_devices: tuple[str, ...] = ()
    """The engine lists these too, and must be told to leave them alone."""


def detect(binary: Path | None, env: Mapping[str, str], named: Collection[str] | None = None) -> Hardware:
    """This machine now, as `binary` sees it. No binary, no GPUs. `named` are the devices that the user asked for."""
    free_bytes, total_bytes = host_memory()
    listed = list_devices(binary, env) if binary else ()
    devices = tuple(device for device in listed if device.name in (named or ())) or worth_using(listed)
    unused = tuple(device.name for device in listed if device not in devices)
    return Hardware(devices, free_bytes, total_bytes, measured_bandwidths(free_bytes), unused)
