"""Against a scripted llama-bench. `python -m benchmarks.placement speed` runs the real one."""

import sys

import gguf
import platformdirs
import pytest

from backends.llama.devices import Device
from backends.models.header import read_header
from backends.placement.blank_model import write_blank_model
from backends.placement.hardware import Hardware
from backends.placement.pace import engine_pacer
from backends.placement.planner import plan
from tests.backends.placement.headers import moe

# An engine that takes a nanosecond for each byte and a millisecond for each layer, and is once disturbed.
# On a GPU it is a thousand times as fast.
BENCH = """
import json, os, sys
model = sys.argv[sys.argv.index("--model") + 1]
layers = open(model, "rb").read(2**17).count(b"attn_q.")
ns = (os.path.getsize(model) + layers * 1e6) / (1 if "none" in sys.argv else 1000)
print(json.dumps([{"samples_ns": [9 * ns, ns, ns]}]))
"""
CPU = Hardware((), 2**34, 2**34)
GPU = Hardware((Device("CUDA0", 2**34, 2**34),), 2**34, 2**34)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / name)


@pytest.fixture
def planned(tmp_path):
    runs, program = tmp_path / "runs", tmp_path / "llama-bench"
    runs.touch()
    program.write_text(f'#!/bin/sh\necho >> "{runs}"\nexec "{sys.executable}" -S -c "$BENCH" "$@"\n')
    server = tmp_path / "llama-server"
    server.write_text('#!/bin/sh\necho "  CUDA0: NVIDIA (16384 MiB, $FREE MiB free)"\n')
    for file in (program, server):
        file.chmod(0o755)

    def planned(*args, hardware=CPU, bench=BENCH, quant="Q4_K", free_mib=16000):
        """The plan, and how often the benchmark has run so far."""
        header = read_header(moe(tmp_path / "moe.gguf", quant=quant))
        pacer = engine_pacer(server, header, args, {"BENCH": bench, "FREE": str(free_mib)})
        return plan(header, 2048, hardware, pacer=pacer), len(runs.read_text())

    return planned


def test_the_speed_follows_the_engines_time_for_bytes_and_for_layers(planned):
    made, _ = planned()

    seconds = made.tiers[0].read_bytes_per_token / 1e9 + made.layers / 1e3
    assert made.is_cpu_timed
    assert made.decode_tokens_per_second == pytest.approx(1 / seconds, rel=0.05)


def test_a_gpu_is_timed_too(planned):
    made, _ = planned(hardware=GPU)

    seconds = made.tiers[0].read_bytes_per_token / 1e12 + made.layers / 1e6
    assert (made.is_gpu_timed, made.is_cpu_timed) == (True, False)
    assert made.decode_tokens_per_second == pytest.approx(1 / seconds, rel=0.05)


def test_a_gpu_that_another_engine_has_filled_is_not_timed(planned):
    made, runs = planned(hardware=GPU, free_mib=900)

    assert (made.is_gpu_timed, runs) == (False, 0)


def test_the_engine_is_timed_once_for_each_processor_tensor_type_and_thread_count(planned, tmp_path):
    outcomes = [planned(hardware=GPU), planned(), planned(), planned(quant="Q8_0"), planned("--threads", "999")]

    assert [runs for _, runs in outcomes] == [2, 4, 4, 6, 8]
    assert not list((tmp_path / "stoker").glob("*.gguf"))


@pytest.mark.parametrize("bench", ["exit(1)", "print('| t/s |')", "print([])", "print([1])"])
def test_a_benchmark_that_fails_leaves_the_estimate_from_bandwidth_and_is_not_run_again(planned, bench):
    (first, _), (_, runs) = planned(bench=bench), planned(bench=bench)

    assert (first.is_cpu_timed, runs) == (False, 1)
    assert first.decode_tokens_per_second > 0


def test_the_blank_model_is_a_whole_gguf(tmp_path):
    weight_bytes = write_blank_model(tmp_path / "blank.gguf", gguf.GGMLQuantizationType.Q4_K, 2, 256, 512)

    tensors = gguf.GGUFReader(tmp_path / "blank.gguf").tensors
    assert sum(tensor.data.nbytes for tensor in tensors) == weight_bytes
    assert {tensor.tensor_type.name for tensor in tensors} == {"Q4_K", "F32"}
