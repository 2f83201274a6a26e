"""Plans against a real llama-server: GPU memory under caps, and decode speed on the CPU.

python -m benchmarks.placement speed [MODEL ...]
GGML_VK_VISIBLE_DEVICES=0 python -m benchmarks.placement memory    # with Mesa's software device, or any GPU
"""

import argparse
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from backends.engines.environment import inherited_environment
from backends.llama.choice import find_llama_server
from backends.llama.devices import MIB
from backends.models.header import read_header
from backends.models.resolve import resolve_gguf
from backends.placement.estimator import engine_estimator
from backends.placement.hardware import detect
from backends.placement.pace import engine_pacer
from backends.placement.planner import plan

DENSE = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
MOE = "hf:ibm-granite/granite-3.1-1b-a400m-instruct"
CONTEXT = 4096
CAPS_MIB = (600, 1000, 1400)
SPEED_RUNS = 5


@contextmanager
def serving(model: Path, arguments: Sequence[str]) -> Iterator[tuple[httpx.Client, str]]:
    """A client of the ready server, and its log so far."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(find_llama_server()), "--model", str(model), "--ctx-size", str(CONTEXT), "--port", str(port)]
    with (
        tempfile.NamedTemporaryFile() as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
        subprocess.Popen([*command, *arguments], env=inherited_environment(), stdout=log, stderr=log) as server,
    ):
        try:
            while not is_ready(client):
                if server.poll() is not None:
                    raise SystemExit(Path(log.name).read_text(errors="replace")[-2000:])
                time.sleep(0.2)
            yield client, Path(log.name).read_text(errors="replace")
        finally:
            server.kill()


def is_ready(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


def allocated_mib(model: Path, device: str, arguments: Sequence[str]) -> float:
    with serving(model, [*arguments, "--no-warmup", "--verbosity", "4"]) as (_, log):
        buffers = dict(re.findall(rf"{device} +(\w+) buffer size = +([\d.]+) MiB", log))
    return sum(map(float, buffers.values()))


def memory() -> bool:
    binary, env, model = find_llama_server(), inherited_environment(), resolve_gguf(MOE)
    header, hardware = read_header(model), detect(binary, env)
    if len(hardware.devices) != 1:
        raise SystemExit("This needs one GPU. Install mesa-vulkan-drivers and set GGML_VK_VISIBLE_DEVICES=0.")
    device = hardware.devices[0].name
    print("| Cap, MiB | Expert layers in RAM | Planned | From the header | Allocated | With one more layer |")
    print("|--:|--:|--:|--:|--:|--:|")
    is_sound = True
    for cap_mib in CAPS_MIB:
        estimator = engine_estimator(binary, model, (), env)
        made = plan(header, CONTEXT, hardware, vram_bytes=cap_mib * MIB, estimator=estimator)
        unaided = plan(header, CONTEXT, hardware, vram_bytes=cap_mib * MIB)
        real_mib = allocated_mib(model, device, made.arguments)
        greedier = ["--fit", "off", "--n-gpu-layers", "all", "--n-cpu-moe", str(made.cpu_expert_layers - 1)]
        greedier_mib = allocated_mib(model, device, greedier)
        figures = (made.gpu_bytes / MIB, unaided.gpu_bytes / MIB, real_mib, greedier_mib)
        print(f"| {cap_mib} | {made.cpu_expert_layers} |", *(f"{mib:.1f} |" for mib in figures), flush=True)
        is_sound &= abs(made.gpu_bytes / MIB / real_mib - 1) <= 0.05 and real_mib <= cap_mib < greedier_mib
    return is_sound


def speed(names: Sequence[str]) -> bool:
    binary, env, hardware = find_llama_server(), inherited_environment(), detect(None, {})
    print("| Model | From bandwidth alone | Predicted | Measured | Error |\n|---|--:|--:|--:|--:|")
    is_sound = True
    for name in names:
        model = resolve_gguf(name)
        header = read_header(model)
        made = plan(header, CONTEXT, hardware, pacer=engine_pacer(binary, header, (), env))
        unaided = plan(header, CONTEXT, hardware)
        request = {"prompt": "Once upon a time", "n_predict": 64, "ignore_eos": True}
        with serving(model, [*made.arguments, "--device", "none"]) as (client, _):
            answers = [client.post("/completion", json=request).json() for _ in range(SPEED_RUNS)]
        measured = statistics.median(answer["timings"]["predicted_per_second"] for answer in answers)
        error = made.decode_tokens_per_second / measured - 1
        rates = (unaided.decode_tokens_per_second, made.decode_tokens_per_second, measured)
        print(f"| {name.rpartition('/')[2]} |", *(f"{rate:.1f} |" for rate in rates), f"{error:+.0%} |", flush=True)
        is_sound &= abs(error) <= 0.35
    return is_sound


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["memory", "speed"])
    parser.add_argument("models", nargs="*", default=[DENSE, MOE], help="for speed")
    asked = parser.parse_args()
    raise SystemExit(0 if (memory() if asked.what == "memory" else speed(asked.models)) else 1)
