"""llama.cpp's own memory estimate, from the `llama-fit-params` beside its server."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from backends.engines.arguments import option
from backends.llama.binary import output_of, tool_beside
from backends.llama.devices import MIB
from backends.models.errors import ModelError
from backends.placement import options as flags
from backends.placement.footprint import DeviceUsage, Footprint
from backends.placement.layout import HOST, override_rules

Estimator: TypeAlias = Callable[[int, Sequence[str]], Footprint | None]
"""From a context and placement flags to the memory for one sequence. None if the engine cannot tell."""

_ROW = re.compile(r"^(\S+) (\d+) (\d+) (\d+) *$", re.MULTILINE)
# It stops at any flag that only the server knows, so it is given just those that bear on memory.
_VALUED = (
    flags.GPU_LAYERS, flags.N_CPU_MOE, flags.TENSOR_SPLIT, flags.SPLIT_MODE, flags.MAIN_GPU, flags.DEVICE,
    flags.KEY_TYPE, flags.VALUE_TYPE, flags.BATCH, flags.MICRO_BATCH, flags.FLASH_ATTENTION, flags.EXPERT_CACHE,
)  # fmt: skip
_SWITCHES = (flags.CPU_MOE, flags.NO_KV_OFFLOAD, ("--swa-full",), ("--no-op-offload",), ("--no-host",))


def engine_estimator(binary: Path, model_path: Path, args: Sequence[str], env: Mapping[str, str]) -> Estimator | None:
    """None if this build has no estimator. `env` is the engine's whole environment."""
    if not (program := tool_beside(binary, "llama-fit-params")):
        return None
    arguments = ["--model", str(model_path), "--fit-print", "on", *_bearing_on_memory(args)]

    def estimate(context: int, placement: Sequence[str]) -> Footprint | None:
        try:
            printed = output_of(program, [*arguments, "--ctx-size", str(context), *placement], env).stdout
        except ModelError:  # such as a file with no weights; the header still tells
            return None
        rows = {name: DeviceUsage(*map(_bytes, sizes)) for name, *sizes in _ROW.findall(printed)}
        return rows if HOST in rows else None

    return estimate


def _bytes(printed_mib: str) -> int:
    """It rounds down, and a cap must hold."""
    return (int(printed_mib) + 1) * MIB if int(printed_mib) else 0


def _bearing_on_memory(args: Sequence[str]) -> list[str]:
    kept = [names[-1] for names in _SWITCHES if option(args, *names) is not None]
    for names in _VALUED:
        if value := option(args, *names):
            kept += [names[-1], value]
    if rules := override_rules(args):
        kept += ["--override-tensor", ",".join(rules)]
    return kept
