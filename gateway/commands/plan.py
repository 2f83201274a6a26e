"""`stoker plan`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from backends.engines.environment import inherited_environment
from backends.engines.gguf_model import LONGEST_DEFAULT_CONTEXT
from backends.llama.binary import spelled_for, supported_flags
from backends.llama.choice import find_llama_server
from backends.llama.devices import Device
from backends.models.errors import ModelError
from backends.models.resolve import header_for, local_gguf
from backends.placement.bandwidth import Bandwidths
from backends.placement.estimator import engine_estimator
from backends.placement.hardware import Hardware, detect
from backends.placement.options import CONTEXT, number, read_options
from backends.placement.pace import Pace, Pacer, engine_pacer
from backends.placement.planner import Plan, plan
from backends.units import Size
from gateway.commands.plan_picture import print_plan
from gateway.commands.tables import print_json
from gateway.errors import UserError


@dataclass(frozen=True, slots=True)
class Description:
    """Hardware, as the options give it."""

    vram: Sequence[str]
    ram: str | None
    is_unified: bool
    gpu_bandwidth: str | None
    ram_bandwidth: str | None
    disk_bandwidth: str | None

    @property
    def is_this_machine(self) -> bool:
        return not self.vram and self.ram is None and not self.is_unified


def run(model: str, context: int | None, description: Description, args: str, as_json: bool) -> bool:
    """Whether the model fits."""
    words = _split(args)
    try:
        made = _plan(model, context, description, words)
    except ModelError as error:
        raise UserError(str(error)) from error
    if as_json:
        print_json(made)
    else:
        print_plan(model, made, words)
    return made.fits


def _plan(model: str, context: int | None, description: Description, args: Sequence[str]) -> Plan:
    header = header_for(model)
    if not header.block_count or not header.total_bytes:
        raise UserError(f"{model} lists no layers or no weights, so it is not a model that can be planned.")
    usual_context = min(header.context_length or LONGEST_DEFAULT_CONTEXT, LONGEST_DEFAULT_CONTEXT)
    context = number(args, CONTEXT) or context or usual_context  # as in a launch, the user's arguments win
    if not description.is_this_machine:
        return plan(header, context, _adjusted(_described(description), description, args), args=args)
    binary, env, path = find_llama_server(), inherited_environment(), local_gguf(model)
    estimator = engine_estimator(binary, path, args, env) if path else None
    pacer = _unless_given(engine_pacer(binary, header, args, env), description)
    hardware = _adjusted(detect(binary, env, read_options(args).devices), description, args)
    made = plan(header, context, hardware, args=args, estimator=estimator, pacer=pacer)
    return replace(made, arguments=tuple(spelled_for(supported_flags(binary), made.arguments)))


def _unless_given(pacer: Pacer | None, description: Description) -> Pacer:
    """What the user has given a bandwidth for is not timed."""

    def pace(gpu: Device | None) -> Pace | None:
        given = description.gpu_bandwidth if gpu else description.ram_bandwidth
        return pacer(gpu) if pacer and not given else None

    return pace


def _described(description: Description) -> Hardware:
    sizes = [_bytes("--vram", size) for size in description.vram]
    if description.ram is None:
        host = detect(None, {})
    else:
        ram_bytes = _bytes("--ram", description.ram)
        host = Hardware((), ram_bytes, ram_bytes)
    if description.is_unified and not sizes:
        sizes = [host.ram_bytes * 3 // 4]  # about what macOS lets a GPU take
    kind = "Apple silicon" if description.is_unified else ""
    devices = (
        Device(f"GPU{index}", size, size, description.is_unified, description=kind)
        for index, size in enumerate(sizes)
        if size
    )
    return replace(host, devices=tuple(devices))


def _adjusted(hardware: Hardware, description: Description, args: Sequence[str]) -> Hardware:
    """With the bandwidths that were given, once it is known to have the devices that `args` name."""
    names = [*(device.name for device in hardware.devices), *hardware.unused_devices, "none"]
    if unknown := [name for name in read_options(args).devices or () if name not in names]:
        raise UserError(f"--args names the device {unknown[0]!r}. The choices here are: {', '.join(names)}.")
    known = hardware.bandwidths
    gpu = _rate("--gpu-bandwidth", description.gpu_bandwidth)
    ram = _rate("--ram-bandwidth", description.ram_bandwidth)
    disk = _rate("--disk-bandwidth", description.disk_bandwidth)
    rates = Bandwidths(
        gpu_bytes_per_s=gpu or known.gpu_bytes_per_s,
        unified_gpu_bytes_per_s=gpu or ram or known.unified_gpu_bytes_per_s,
        ram_bytes_per_s=ram or known.ram_bytes_per_s,
        disk_bytes_per_s=disk or known.disk_bytes_per_s,
    )
    return replace(hardware, bandwidths=rates)


def _rate(option: str, text: str | None) -> int | None:
    if text is None:
        return None
    if rate := _bytes(option, text.removesuffix("/s")):
        return rate
    raise UserError(f"{option} {text}: a bandwidth must be above zero.")


def _bytes(option: str, text: str) -> int:
    try:
        return int(TypeAdapter(Size).validate_python(text))
    except ValidationError as error:
        raise UserError(f"{option} {text}: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None


def _split(args: str) -> list[str]:
    try:
        return shlex.split(args)
    except ValueError as error:
        raise UserError(f"--args {args}: {str(error).lower()}.") from None
