"""When a plan is hopeless, by how much, and what would fit instead."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from backends.models.header import Header, Tensor
from backends.placement.tiers import Tier

# A prompt touches nearly every expert in each batch, so a large spill stalls it even where decoding is bearable.
_LARGEST_SPILL_SHARE = 0.25
_LONGEST_DISK_S_PER_TOKEN = 0.5
_SHORTEST_CONTEXT = 2048
_BITS_PER_WEIGHT = {"Q8_0": 8.5, "Q6_K": 6.6, "Q5_K_M": 5.7, "Q4_K_M": 4.9, "Q3_K_M": 3.9, "Q2_K": 3.0, "IQ2_XXS": 2.2}


def shortfall(tiers: Sequence[Tier], cap_bytes: int, can_page: bool) -> str | None:
    *gpus, ram, disk = tiers
    needs = [(gpu.name, gpu.total_bytes, gpu.room_bytes or 0) for gpu in gpus]
    for name, needed, room in [*needs, ("the GPUs", sum(gpu.total_bytes for gpu in gpus), cap_bytes)]:
        if needed > room:
            return (
                f"The placement set by hand is {size(needed - room)} short: it needs {size(needed)} on {name}, and "
                f"may use {size(room)}. Without those arguments, Stoker places the model itself."
            )
    needed, room = ram.total_bytes + disk.total_bytes, ram.room_bytes or 0
    if needed <= room:
        return None
    short = f"It is {size(needed - room)} short: it needs {size(needed)} of RAM, and {size(room)} is free."
    if ram.total_bytes > room:
        return f"{short} The KV cache and buffers alone take {size(ram.total_bytes)}."
    if not can_page:
        return f"{short} Its arguments forbid leaving weights on disk."
    spill_share = disk.total_bytes / sum(tier.dense_bytes + tier.expert_bytes for tier in tiers)
    if spill_share > _LARGEST_SPILL_SHARE or disk.seconds_per_token > _LONGEST_DISK_S_PER_TOKEN:
        return (
            f"{short} It would be disk-bound, with {spill_share:.0%} of its weights on disk and "
            f"{size(disk.read_bytes_per_token)} read from there for each token ({disk.seconds_per_token:.2g} s)."
        )
    return None


def remedies(header: Header, context: int, fits: Callable[[Header, int], bool]) -> str:
    """The least loss of each kind that fits with nothing on disk; failing that, of both together."""
    contexts = [context >> halvings for halvings in range(1, max(1, (context // _SHORTEST_CONTEXT).bit_length()))]
    smaller = {
        f"a {name} quantisation (about {size(variant.total_bytes)})": variant
        for name, bits in _BITS_PER_WEIGHT.items()
        if (variant := _requantised(header, bits)).total_bytes < 0.95 * header.total_bytes
    }
    shorter = next((f"a context of {tokens:,}" for tokens in contexts if fits(header, tokens)), None)
    coarser = next((name for name, variant in smaller.items() if fits(variant, context)), None)
    both = (
        f"{name} with a context of {tokens:,}"
        for name, variant in smaller.items()
        if contexts and fits(variant, contexts[-1])
        for tokens in contexts
        if fits(variant, tokens)
    )
    if found := ", or ".join(filter(None, [shorter, coarser])) or next(both, None):
        return f"What would fit: {found}."
    return "No smaller quantisation or context would fit: it takes more memory, or a smaller model."


def size(size_bytes: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.2f} {unit}"
    return f"{size_bytes / 2**20:.{0 if size_bytes >= 10 * 2**20 or not size_bytes else 1}f} MiB"


def _requantised(header: Header, bits: float) -> Header:
    def shrunk(tensor: Tensor) -> Tensor:
        if len(tensor.shape) < 2:  # norms keep their precision
            return tensor
        return replace(tensor, bytes=min(tensor.bytes, round(math.prod(tensor.shape) * bits / 8)))

    return replace(header, tensors=tuple(map(shrunk, header.tensors)))
