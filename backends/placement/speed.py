"""How long one decoded token takes: by timing the engine where that can be done, and else by bandwidth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from backends.llama.devices import Device
from backends.placement.layout import HOST, Layout
from backends.placement.pace import Pace, Pacer
from backends.placement.shape import Shape
from backends.placement.tiers import ENGINE_EFFICIENCY, Tier


def paces_of(tiers: Sequence[Tier], devices: Sequence[Device], pacer: Pacer) -> dict[str, Pace]:
    """By tier, for those that a token reads and that could be timed. Blocks."""
    gpus = {device.name: device for device in devices}
    read = [tier for tier in tiers if tier.kind != "disk" and tier.read_bytes_per_token]
    return {tier.name: pace for tier in read if (pace := pacer(gpus.get(tier.name)))}


def as_timed(tier: Tier, paces: Mapping[str, Pace]) -> Tier:
    """A GPU's peak rate is only a guess until its pace is known."""
    pace = paces.get(tier.name) if tier.kind == "gpu" else None
    return replace(tier, bytes_per_s=pace.bytes_per_s / ENGINE_EFFICIENCY) if pace else tier


def token_seconds(tier: Tier, shape: Shape, layout: Layout, pace: Pace | None) -> float:
    if pace is None:
        return tier.seconds_per_token
    home = tier.name if tier.kind == "gpu" else HOST
    layers = {part.layer for part in shape.weights if layout.home(part) == home} - {None, shape.layers}
    # The timed model may have fitted in a large processor cache, so the memory's peak still bounds the rate.
    return tier.read_bytes_per_token / min(pace.bytes_per_s, tier.bytes_per_s) + len(layers) * pace.layer_s
