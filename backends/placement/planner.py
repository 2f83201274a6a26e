"""The plan for one model on given hardware: what goes where, how fast it decodes, or why it cannot run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from backends.models.header import Header
from backends.placement.estimator import Estimator
from backends.placement.footprint import compute_bytes
from backends.placement.hardware import Hardware
from backends.placement.layout import HOST, hand_set_layout
from backends.placement.options import read_options
from backends.placement.pace import Pacer
from backends.placement.prefill import batch_arguments, pinning_arguments
from backends.placement.refusal import remedies, shortfall
from backends.placement.search import Search, gpu_bytes
from backends.placement.shape import shape_of
from backends.placement.speed import as_timed, paces_of, token_seconds
from backends.placement.tiers import Tier, tiers_of

_UNIFIED_GPU_SHARE = 0.9
"""Of free RAM. What a GPU holds cannot be paged out, and weights on disk need page cache to pass through."""


@dataclass(frozen=True, slots=True)
class Plan:
    fits: bool
    context: int
    cpu_expert_layers: int
    """How many layers have their routed experts off the GPUs."""
    gpu_bytes: int
    ram_bytes: int
    """Beside `gpu_bytes`, which on unified memory comes out of the same RAM."""
    disk_bytes: int
    disk_bytes_per_token: int
    decode_tokens_per_second: float
    """For one request, early in its context."""
    arguments: tuple[str, ...]
    """For llama-server. None of them changes a placement that was set by hand."""
    refusal: str | None
    tiers: tuple[Tier, ...]
    expert_layers: int
    layers: int
    gpu_layers: int
    is_engine_estimate: bool
    is_cpu_timed: bool
    """Whether the CPU's part of the speed is from timing the engine, and not from RAM's bandwidth."""
    is_gpu_timed: bool


def plan(
    header: Header,
    context: int,
    hardware: Hardware,
    *,
    vram_bytes: int | None = None,
    args: Sequence[str] = (),
    estimator: Estimator | None = None,
    pacer: Pacer | None = None,
    step_down: int = 0,
) -> Plan:
    """Blocks. `step_down` counts retries after running out of memory: the third leaves nothing on the GPUs."""

    def first_plan_with(more: Sequence[str]) -> Plan:
        return _plan(header, context, hardware, vram_bytes, [*args, *more], None, pacer, 0)

    batch = batch_arguments(hardware, args, first_plan_with)
    estimator = estimator and _also_given(estimator, batch)
    made = _loadable_plan(header, context, hardware, vram_bytes, [*args, *batch], estimator, pacer, step_down)
    if made.fits:
        return replace(made, arguments=(*made.arguments, *batch, *pinning_arguments(made, hardware, args)))

    def fits(header: Header, context: int) -> bool:
        other = _loadable_plan(header, context, hardware, vram_bytes, args, None, None, step_down)
        return other.fits and not other.disk_bytes

    return replace(made, refusal=f"{made.refusal} {remedies(header, context, fits)}")


def _also_given(estimator: Estimator, arguments: Sequence[str]) -> Estimator:
    return lambda context, placement: estimator(context, [*arguments, *placement])


def _loadable_plan(
    header: Header,
    context: int,
    hardware: Hardware,
    vram_bytes: int | None,
    args: Sequence[str],
    estimator: Estimator | None,
    pacer: Pacer | None,
    step_down: int,
) -> Plan:
    """Metal wires a mapped file from its first tensor on the GPU to its last, with all that lies between.

    Weights therefore leave a Metal device only if the file is not mapped, and then none can stay on disk.
    """
    options = read_options(args)
    made = _plan(header, context, hardware, vram_bytes, args, estimator, pacer, step_down)
    if not (made.fits and options.is_mapped and _is_undone_by_mapping(made, header, hardware)):
        return made
    unmapped = _plan(header, context, hardware, vram_bytes, [*args, "--no-mmap"], estimator, pacer, step_down)
    if unmapped.fits or options.is_hand_placed:
        return replace(unmapped, arguments=(*unmapped.arguments, "--no-mmap"))
    return _plan(header, context, hardware, 0, args, estimator, pacer, step_down)


def _is_undone_by_mapping(made: Plan, header: Header, hardware: Hardware) -> bool:
    metal = {device.name for device in hardware.devices if device.is_metal}
    is_split = made.cpu_expert_layers > 0 or made.gpu_layers < made.layers
    return any(
        is_split or header.total_bytes + tier.context_bytes + tier.compute_bytes > (tier.room_bytes or 0)
        for tier in made.tiers
        if tier.name in metal
    )


def _plan(
    header: Header,
    context: int,
    hardware: Hardware,
    vram_bytes: int | None,
    args: Sequence[str],
    estimator: Estimator | None,
    pacer: Pacer | None,
    step_down: int,
) -> Plan:
    shape, options = shape_of(header), read_options(args)
    by_name = {device.name: device for device in hardware.devices}
    devices = [by_name[name] for name in options.devices or by_name if name in by_name]
    room_bytes = {device.name: max(0, device.free_bytes - device.reserve_bytes) for device in devices}
    overhead_bytes = sum(device.overhead_bytes for device in devices)
    cap_bytes = min(sum(room_bytes.values()), math.inf if vram_bytes is None else max(0, vram_bytes - overhead_bytes))
    if any(device.is_unified for device in devices):
        host_buffer_bytes = compute_bytes(shape, context, options, holds_output=False)
        cap_bytes = min(cap_bytes, max(0, hardware.ram_bytes * _UNIFIED_GPU_SHARE - host_buffer_bytes))
    room_bytes = {name: min(room, int(cap_bytes)) for name, room in room_bytes.items()}
    listed = [*room_bytes, *hardware.unused_devices]
    search = Search(shape, context, options, room_bytes, int(cap_bytes), estimator, listed)
    if options.is_hand_placed:
        layout = hand_set_layout(shape, args, {device.name: device.free_bytes for device in devices})
    else:
        layout = search.best(step_down)
    used = search.measure(layout)
    *_, ram, disk = tiers = tiers_of(shape, layout, used, hardware, room_bytes)
    refusal = shortfall(tiers, int(cap_bytes), options.can_page)
    # Repacking copies weights out of the file, and then they can no longer be paged.
    arguments = ("--fit", "off", *layout.arguments(listed), *(["--no-repack"] if disk.total_bytes else []))
    paces = paces_of(tiers, devices, pacer) if pacer and refusal is None else {}
    tiers = tuple(as_timed(tier, paces) for tier in tiers)
    seconds_per_token = sum(token_seconds(tier, shape, layout, paces.get(tier.name)) for tier in tiers)
    return Plan(
        fits=refusal is None,
        context=context,
        cpu_expert_layers=len({part.layer for part in shape.weights if part.is_routed and layout.home(part) == HOST}),
        gpu_bytes=gpu_bytes(used),
        ram_bytes=ram.total_bytes,
        disk_bytes=disk.total_bytes,
        disk_bytes_per_token=disk.read_bytes_per_token,
        decode_tokens_per_second=1 / seconds_per_token if seconds_per_token else 0.0,
        arguments=() if options.is_hand_placed else arguments,
        refusal=refusal,
        tiers=tiers,
        expert_layers=len(shape.expert_layers),
        layers=shape.layers,
        gpu_layers=sum(home != HOST for home in layout.homes[:-1]),
        is_engine_estimate=search.estimator is not None,
        is_cpu_timed=ram.name in paces,
        is_gpu_timed=any(name != ram.name for name in paces),
    )
