"""How fast llama.cpp itself decodes on this CPU, from the `llama-bench` beside its server.

Few cores are bound by arithmetic and not by RAM, and that differs severalfold between tensor types and builds.
"""

import hashlib
import json
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from backends.llama.binary import output_of, tool_beside
from backends.models.errors import ModelError
from backends.models.header import Header
from backends.models.store import cache_folder
from backends.models.tensor_types import TENSOR_TYPES
from backends.placement.bandwidth import engine_threads
from backends.placement.blank_model import write_blank_model
from backends.placement.options import THREADS, number
from backends.placement.remembered import Sample, remembered

_TIMEOUT_S = 10
_TOKENS = 9
_NOISE = 1.25
# The time of a few wide layers is nearly all for their bytes. That of many thin ones is also for the steps between.
_WIDE = (4, 2048, 5632)
_DEEP = (128, 256, 256)


@dataclass(frozen=True, slots=True)
class Pace:
    bytes_per_s: float
    layer_s: float
    """What each layer takes beside its weights."""


Pacer: TypeAlias = Callable[[], Pace | None]
"""Blocks for a few seconds, the first time. None if the engine could not be timed."""


class _Timing(NamedTuple):
    weight_bytes: int
    layers: int
    token_s: float
    is_steady: bool


def engine_pacer(binary: Path, header: Header, args: Sequence[str], env: Mapping[str, str]) -> Pacer | None:
    """For the tensor type that most of the model is in. None if that type is new to us, or there is no benchmark."""
    program = tool_beside(binary, "llama-bench")
    sizes: Counter[str] = Counter()
    for tensor in header.tensors:
        sizes[tensor.type] += tensor.bytes
    if not sizes or not program:
        return None
    ((type_name, _),) = sizes.most_common(1)
    tensor_type = next((key for key, kind in TENSOR_TYPES.items() if kind.name == type_name), None)
    if tensor_type is None:
        return None
    threads = number(args, THREADS) or engine_threads()
    build = hashlib.sha256(f"{program} {program.stat().st_mtime_ns}".encode()).hexdigest()[:12]

    def pace() -> Pace | None:
        figures = remembered(f"{threads}-{type_name}-{build}", lambda: _measure(program, tensor_type, threads, env))
        return Pace(*figures) if figures else None

    return pace


def _measure(program: Path, tensor_type: int, threads: int, env: Mapping[str, str]) -> Sample:
    try:
        wide, deep = (_time(program, tensor_type, size, threads, env) for size in (_WIDE, _DEEP))
    except (OSError, ModelError, ValueError, KeyError, TypeError):  # another build's flags or output
        return Sample((), is_doubtful=True)
    bytes_per_s = wide.weight_bytes / wide.token_s
    layer_s = max(0.0, deep.token_s - deep.weight_bytes / bytes_per_s) / deep.layers
    return Sample((bytes_per_s, layer_s), is_doubtful=not wide.is_steady)


def _time(program: Path, tensor_type: int, size: tuple[int, int, int], threads: int, env: Mapping[str, str]) -> _Timing:
    """The quickest single token, which other programs disturb least.

    On a busy machine threads wait for each other, so one thread is timed too, as a floor.
    """
    counts = ",".join(map(str, sorted({1, threads})))
    with tempfile.NamedTemporaryFile(dir=cache_folder(), suffix=".gguf") as model:
        weight_bytes = write_blank_model(Path(model.name), tensor_type, *size)
        on_cpu = ["--model", model.name, "--device", "none", "-ngl", "0", "--threads", counts]
        one_token = ["-p", "0", "-n", "1", "--repetitions", str(_TOKENS), "--output", "json"]
        printed = output_of(program, [*on_cpu, *one_token], env, _TIMEOUT_S).stdout
    runs_ns = [run["samples_ns"] for run in json.loads(printed)]
    best_ns = min(map(min, runs_ns))
    threads_gained = threads == 1 or best_ns * _NOISE < min(runs_ns[0])
    is_steady = threads_gained and statistics.median(runs_ns[-1]) <= best_ns * _NOISE
    return _Timing(weight_bytes, size[0], best_ns / 1e9, is_steady)
