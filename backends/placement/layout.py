"""Which device holds each layer and tensor, and how llama-server's flags say so."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from backends.engines.arguments import option
from backends.models.errors import ModelError
from backends.placement import options as flags
from backends.placement.shape import Shape, Weights

HOST = "Host"


@dataclass(frozen=True, slots=True)
class Layout:
    homes: tuple[str, ...]
    """The device of each layer, and last of the output. The host's layers come first."""
    host_experts_below: int = 0
    """Layers before this one keep their routed experts on the host."""
    overrides: tuple[tuple[re.Pattern[str], str], ...] = ()

    def home(self, weights: Weights) -> str:
        for pattern, device in self.overrides:
            if pattern.search(weights.name):
                return device
        if weights.layer is None or (weights.is_routed and weights.layer < self.host_experts_below):
            return HOST
        return self.homes[weights.layer]

    def arguments(self, devices: Sequence[str]) -> tuple[str, ...]:
        counts = [self.homes.count(device) for device in devices]
        if not any(counts):
            # With no layers on it, a GPU would still be given buffers for prompt processing.
            return ("--device", "none", "--n-gpu-layers", "0") if devices else ()
        arguments = ["--n-gpu-layers", str(sum(counts))]
        if self.host_experts_below:
            arguments += ["--n-cpu-moe", str(self.host_experts_below)]
        used = {device: str(count) for device, count in zip(devices, counts, strict=True) if count}
        if len(used) < len(devices):
            arguments += ["--device", ",".join(used)]
        if len(used) > 1:
            arguments += ["--tensor-split", ",".join(used.values())]
        return tuple(arguments)


def hand_set_layout(shape: Shape, args: Sequence[str], free_bytes: dict[str, int]) -> Layout:
    """What the engine makes of the user's own placement flags."""
    devices = list(free_bytes)
    shares: list[float] = [max(1, free) for free in free_bytes.values()]
    if option(args, *flags.SPLIT_MODE) == "none":
        shares = [index == (flags.number(args, flags.MAIN_GPU) or 0) for index in range(len(devices))]
    elif split := option(args, *flags.TENSOR_SPLIT):
        shares = [float(share) for share in re.findall(r"\d+\.?\d*", split)][: len(devices)]
    asked = flags.number(args, flags.GPU_LAYERS)
    offloaded = min(shape.layers + 1, shape.layers + 1 if asked is None else asked) if any(shares) else 0
    ends = list(accumulate(shares))
    homes = [devices[bisect_right(ends, index * ends[-1] / offloaded)] for index in range(offloaded)]
    all_experts = option(args, *flags.CPU_MOE) is not None
    return Layout(
        (*[HOST] * (shape.layers + 1 - offloaded), *homes),
        shape.layers if all_experts else flags.number(args, flags.N_CPU_MOE) or 0,
        tuple(_override(rule, devices) for rule in override_rules(args)),
    )


def override_rules(args: Sequence[str]) -> list[str]:
    """The flag may be repeated, and each may hold several rules."""
    values = (option(args[index : index + 2], *flags.OVERRIDE_TENSOR) for index in range(len(args)))
    return list(dict.fromkeys(rule for value in values if value for rule in value.split(",")))


def _override(rule: str, devices: Sequence[str]) -> tuple[re.Pattern[str], str]:
    pattern, _, buffer = rule.partition("=")
    try:
        return re.compile(pattern), buffer if buffer in devices else HOST
    except re.error as error:
        raise ModelError(f"--override-tensor {rule} is not a valid pattern: {error}.") from None
