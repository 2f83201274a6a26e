"""How fast llama.cpp itself decodes on this CPU and on each GPU, from the `llama-bench` beside its server.

Few cores are bound by arithmetic and not by RAM, and that differs severalfold between tensor types and builds.
A fast GPU spends as long on the steps of each layer as on its bytes.
"""

import hashlib
import json
import re
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from backends.llama.binary import output_of, tool_beside
from backends.llama.devices import Device, list_devices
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
_WIDE_FOR_GPU = (4, 4096, 14336)  # far more than its cache holds
_DEEP = (128, 256, 256)
_SPARE_GPU_BYTES = 3 * 2**30


@dataclass(frozen=True, slots=True)
class Pace:
    bytes_per_s: float
    layer_s: float
    """What each layer takes beside its weights."""


Pacer: TypeAlias = Callable[[Device | None], Pace | None]
"""For a GPU, or else the CPU. Blocks for a few seconds, the first time. None if the engine could not be timed."""


class _Timing(NamedTuple):
    weight_bytes: int
    layers: int
    token_s: float
    """The quickest single token, which other programs disturb least."""
    runs_s: list[list[float]]
    """The time of each token, for each thread count."""

    @property
    def is_steady(self) -> bool:
        return statistics.median(self.runs_s[-1]) <= self.token_s * _NOISE


class _Bench(NamedTuple):
    program: Path
    tensor_type: int
    env: Mapping[str, str]

    def time(self, size: tuple[int, int, int], placement: Sequence[str]) -> _Timing:
        with tempfile.NamedTemporaryFile(dir=cache_folder(), suffix=".gguf") as model:
            weight_bytes = write_blank_model(Path(model.name), self.tensor_type, *size)
            one_token = ["-p", "0", "-n", "1", "--repetitions", str(_TOKENS), "--output", "json"]
            ran = output_of(self.program, ["--model", model.name, *placement, *one_token], self.env, _TIMEOUT_S)
        runs_s = [[ns / 1e9 for ns in run["samples_ns"]] for run in json.loads(ran.stdout)]
        return _Timing(weight_bytes, size[0], min(map(min, runs_s)), runs_s)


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
    bench, threads = _Bench(program, tensor_type, env), number(args, THREADS) or engine_threads()
    build = hashlib.sha256(f"{program} {program.stat().st_mtime_ns}".encode()).hexdigest()[:12]

    def pace(gpu: Device | None) -> Pace | None:
        def measure() -> Sample:
            try:
                return _on_gpu(bench, gpu, binary) if gpu else _on_cpu(bench, threads)
            except (OSError, ModelError, ValueError, KeyError, TypeError):  # another build's flags or output
                return Sample((), is_doubtful=True)

        if gpu and gpu.is_software:
            return None
        processor = re.sub(r"\W+", "_", f"{gpu.name} {gpu.description}") if gpu else threads
        figures = remembered(f"{processor}-{type_name}-{build}", measure)
        return Pace(*figures) if figures else None

    return pace


def _on_cpu(bench: _Bench, threads: int) -> Sample:
    """On a busy machine threads wait for each other, so one thread is timed too, as a floor."""
    counts = ",".join(map(str, sorted({1, threads})))
    wide, deep = (bench.time(size, ["--device", "none", "-ngl", "0", "--threads", counts]) for size in (_WIDE, _DEEP))
    threads_gained = threads == 1 or wide.token_s * _NOISE < min(wide.runs_s[0])
    return Sample(_figures(wide, deep), is_doubtful=not (threads_gained and wide.is_steady))


def _on_gpu(bench: _Bench, gpu: Device, server: Path) -> Sample:
    """Only if there is room to spare now: another engine may be running on it."""
    if sum(now.free_bytes for now in list_devices(server, bench.env) if now.name == gpu.name) < _SPARE_GPU_BYTES:
        return Sample((), is_doubtful=True)
    wide, deep = (bench.time(size, ["--device", gpu.name, "-ngl", "999"]) for size in (_WIDE_FOR_GPU, _DEEP))
    return Sample(_figures(wide, deep), is_doubtful=not wide.is_steady)


def _figures(wide: _Timing, deep: _Timing) -> tuple[float, float]:
    bytes_per_s = wide.weight_bytes / wide.token_s
    return bytes_per_s, max(0.0, deep.token_s - deep.weight_bytes / bytes_per_s) / deep.layers
