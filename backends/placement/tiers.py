"""What each tier holds under a layout, and what one decoded token reads from it."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from backends.placement.footprint import Footprint
from backends.placement.hardware import Hardware
from backends.placement.layout import HOST, Layout
from backends.placement.shape import Shape

ENGINE_EFFICIENCY = 0.6
"""The share of a memory's peak rate that decoding reaches: it also unpacks weights and waits between steps."""
_SOFTWARE_GPU_BYTES_PER_S = 0.5e9
"""Only the order of magnitude: timing such a device would take longer than loading a model on it."""


@dataclass(frozen=True, slots=True)
class Tier:
    kind: Literal["gpu", "ram", "disk"]
    name: str
    room_bytes: int | None
    """What the plan may use. Disk has no limit: the file is there already."""
    dense_bytes: int
    """Every weight but the routed experts."""
    expert_bytes: int
    context_bytes: int
    compute_bytes: int
    read_bytes_per_token: int
    bytes_per_s: float

    @property
    def total_bytes(self) -> int:
        return self.dense_bytes + self.expert_bytes + self.context_bytes + self.compute_bytes

    @property
    def seconds_per_token(self) -> float:
        return self.read_bytes_per_token / self.bytes_per_s / (1 if self.kind == "disk" else ENGINE_EFFICIENCY)


def tiers_of(
    shape: Shape, layout: Layout, used: Footprint, hardware: Hardware, room_bytes: dict[str, int]
) -> tuple[Tier, ...]:
    """Each GPU, then RAM, then disk."""
    experts: Counter[str] = Counter()
    always_read: Counter[str] = Counter()
    for part in shape.weights:
        if part.layer is not None:  # a token reads only one row of an embedding table
            (experts if part.is_routed else always_read)[layout.home(part)] += part.bytes

    def reads(dense_bytes: int, expert_bytes: int) -> int:
        return dense_bytes + round(expert_bytes * shape.active_share)

    rates = hardware.bandwidths
    tiers, ram_bytes = [], hardware.ram_bytes
    for device in hardware.devices:
        if usage := used.get(name := device.name):
            rate = rates.unified_gpu_bytes_per_s if device.is_unified else rates.gpu_bytes_per_s
            rate = _SOFTWARE_GPU_BYTES_PER_S if device.is_software else rate
            held = (max(0, usage.weights_bytes - experts[name]), experts[name], usage.context_bytes)
            read = reads(always_read[name], experts[name])
            tiers.append(Tier("gpu", name, room_bytes[name], *held, usage.compute_bytes, read, rate))
            ram_bytes -= usage.total_bytes if device.is_unified else 0

    # The page cache keeps what is read most, so experts are left on disk before anything else is.
    host = used[HOST]
    dense_bytes = max(0, host.weights_bytes - experts[HOST])
    over_bytes = max(0, host.total_bytes - ram_bytes)
    disk_experts = min(over_bytes, experts[HOST])
    disk_dense = min(over_bytes - disk_experts, dense_bytes)
    seldom_read = max(0, dense_bytes - always_read[HOST])
    disk_read = reads(max(0, disk_dense - seldom_read), disk_experts)
    held = (dense_bytes - disk_dense, experts[HOST] - disk_experts, host.context_bytes)
    read = reads(always_read[HOST], experts[HOST])  # what comes from disk passes through RAM too
    return (
        *tiers,
        Tier("ram", "RAM", max(0, ram_bytes), *held, host.compute_bytes, read, rates.ram_bytes_per_s),
        Tier("disk", "Disk", None, disk_dense, disk_experts, 0, 0, disk_read, rates.disk_bytes_per_s),
    )
