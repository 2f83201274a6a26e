"""The memory that a layout takes on each device, worked out from the header."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from backends.placement.context_memory import context_bytes
from backends.placement.layout import HOST, Layout
from backends.placement.options import EngineOptions
from backends.placement.shape import Shape

_ACTIVATION_BYTES = 4


@dataclass(frozen=True, slots=True)
class DeviceUsage:
    weights_bytes: int = 0
    context_bytes: int = 0
    compute_bytes: int = 0

    @property
    def total_bytes(self) -> int:
        return self.weights_bytes + self.context_bytes + self.compute_bytes


Footprint: TypeAlias = Mapping[str, DeviceUsage]
"""By device name, with the host as `HOST`."""


def footprint(shape: Shape, layout: Layout, context: int, options: EngineOptions) -> Footprint:
    weights: Counter[str] = Counter({HOST: 0})
    for part in shape.weights:
        home = layout.home(part)
        weights[home] += 0 if part.is_copy and home == HOST else part.bytes
    caches: Counter[str] = Counter()
    for home, size in zip(layout.homes, context_bytes(shape, context, options), strict=False):
        caches[home if options.offloads_kv else HOST] += size
    if layout.host_experts_below or layout.overrides:  # the GPUs divide an expert cache as they do the layers
        on_gpus = [home for home in layout.homes if home != HOST]
        for home in on_gpus:
            caches[home] += options.expert_cache_bytes // len(on_gpus)
    return {
        home: DeviceUsage(weights[home], caches[home], compute_bytes(shape, context, options, home == layout.homes[-1]))
        for home in dict.fromkeys([*layout.homes, *weights])
    }


def compute_bytes(shape: Shape, context: int, options: EngineOptions, holds_output: bool) -> int:
    """Scratch space for a batch. Layers reuse it, so the widest step decides: a layer's, or the logits."""
    width = shape.setting("embedding_length")
    inner = shape.setting("feed_forward_length")
    routed = shape.setting("expert_used_count") * (shape.setting("expert_feed_forward_length") or inner)
    experts = 2 * routed + shape.setting("expert_used_count") * width
    scores = 0 if options.has_flash_attention else context * shape.setting("attention.head_count")
    mask = context * 3 // 2  # once in full precision and once in half
    layer = 4 * width + mask + max(3 * inner, experts, scores)
    logits = shape.vocabulary + width if holds_output else 0
    return min(options.batch_tokens, context) * max(layer, logits) * _ACTIVATION_BYTES
