"""Expert offload on one NVIDIA GPU: `stoker serve` under `vram` caps, against the same llama-server on its own.

python -m benchmarks.offload FOLDER [--models NAME ...] [--caps GIB ...]

The models have random weights, and are written to FOLDER once: 31 GB for both. Nothing else may use the GPU.
"""

import argparse
import json
import random
import socket
import statistics
import string
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from backends.engines.environment import inherited_environment
from backends.llama.choice import find_llama_server
from backends.llama.devices import MIB, list_devices
from backends.models.header import read_header
from backends.placement.estimator import engine_estimator
from backends.placement.search import gpu_bytes
from benchmarks.random_models import MODELS, write_random_model

CONTEXT = 16384
LONG_PROMPT_TOKENS = 4000
ANSWER_TOKENS = 64
ANSWERS = 5


class Measured(NamedTuple):
    used_mib: int
    """By nvidia-smi, after the long prompt."""
    decode_per_s: float
    prefill_per_s: float

    def __str__(self) -> str:
        return f"{self.used_mib:,} | {self.decode_per_s:.0f} | {self.prefill_per_s:,.0f}"


def used_mib() -> int:
    return int(subprocess.check_output(["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]))


@contextmanager
def serving(command: Sequence[str], log: Path) -> Iterator[httpx.Client]:
    """A client of the server, once that has given an answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        log.open("ab") as output,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
        subprocess.Popen([*command, "--port", str(port)], stdout=output, stderr=output) as server,
    ):
        try:
            while not is_listening(client):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text(errors="replace")[-2000:])
                time.sleep(0.2)
            timings(client, prompt_tokens=64, answer_tokens=8, seed=0)
            yield client
        finally:
            server.terminate()


def is_listening(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/v1/models").is_success
    return False


def timings(client: httpx.Client, prompt_tokens: int, answer_tokens: int, seed: int) -> dict[str, float]:
    """The engine's own, for a prompt that it has not seen."""
    prompt = "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=prompt_tokens))
    body = {"model": "local", "messages": [{"role": "user", "content": prompt}], "max_tokens": answer_tokens}
    answer = client.post("/v1/chat/completions", json=body | {"seed": seed})
    if not answer.is_success:
        raise RuntimeError(answer.text)
    told: dict[str, float] = answer.json()["timings"]
    if told.get("draft_n") or told["predicted_n"] != answer_tokens:
        raise RuntimeError(f"The answer was drafted or cut short, so its speed says nothing: {told}")
    return told


def measure(client: httpx.Client, idle_mib: int) -> Measured:
    answers = [timings(client, 8, ANSWER_TOKENS, seed) for seed in range(1, ANSWERS + 1)]
    prefill = timings(client, LONG_PROMPT_TOKENS, 1, ANSWERS + 1)["prompt_per_second"]
    decode = statistics.median(answer["predicted_per_second"] for answer in answers)
    return Measured(used_mib() - idle_mib, decode, prefill)


@contextmanager
def stoker(model: Path, **settings: object) -> Iterator[httpx.Client]:
    backend = {"engine": "llama.cpp", "model": str(model), "context": CONTEXT, **settings}
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "stoker.yaml"
        config.write_text(json.dumps({"backends": {"local": backend}}))
        command = [sys.executable, "-m", "gateway", "serve", "--config", str(config)]
        with serving(command, model.with_suffix(".log")) as client:
            yield client


def through_stoker(model: Path, **settings: object) -> tuple[dict[str, Any], Measured]:
    """Its plan, and what came of that. Memory is read once a prompt has all but filled the context."""
    idle_mib = used_mib()
    with stoker(model, **settings) as client:
        measured = measure(client, idle_mib)
        timings(client, CONTEXT - 500, 1, ANSWERS + 2)
        plan = client.get("/stoker/status").json()["backends"][0]["memory"]
        return plan, measured._replace(used_mib=used_mib() - idle_mib)


def alone(model: Path, *placement: str) -> Measured:
    idle_mib = used_mib()
    command = [str(find_llama_server()), "--model", str(model), "--ctx-size", str(CONTEXT), *placement]
    with serving(command, model.with_suffix(".log")) as client:
        return measure(client, idle_mib)


def whole_layers(model: Path, buffer_bytes: int) -> list[str]:
    """As many as llama.cpp's own estimate puts within these bytes."""
    estimate = engine_estimator(find_llama_server(), model, (), inherited_environment())
    assert estimate

    def is_over(layers: int) -> bool:
        return gpu_bytes(estimate(CONTEXT, ["-ngl", str(layers)]) or {}) > buffer_bytes

    too_many = bisect_left(range((read_header(model).block_count or 0) + 2), True, key=is_over)
    return ["--fit", "off", "-ngl", str(too_many - 1)]


def compare(model: Path, cap_gib: int) -> None:
    """A cap of zero is none."""
    label = f"| {model.stem} | {cap_gib or 'None'} |"
    plan, measured = through_stoker(model, **({"vram": f"{cap_gib}GiB"} if cap_gib else {}))
    planned = f"{plan['planned_bytes']['gpu'] / MIB:,.0f} | {plan['decode_tokens_per_second']:.0f}"
    print(f"{label} Stoker | {planned} | {measured} |", flush=True)
    if cap_gib:
        (gpu,) = list_devices(find_llama_server(), inherited_environment())
        buffer_bytes = cap_gib * 1024 * MIB - gpu.overhead_bytes
        own_fit = ["--fit", "on", "--fit-target", str((gpu.free_bytes - buffer_bytes) // MIB)]
        print(f"{label} `--fit` | | | {alone(model, *own_fit)} |", flush=True)
        print(f"{label} `-ngl` | | | {alone(model, *whole_layers(model, buffer_bytes))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--caps", nargs="+", type=int, default=[6, 8, 12, 0], help="in GiB; 0 is no cap")
    asked = parser.parse_args()
    print("| Model | Cap, GiB | Placed by | Planned, MiB | Predicted | Used, MiB | Decode | Prefill |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for name in asked.models:
        model = asked.folder.resolve() / f"{name}.gguf"
        if not model.exists():
            write_random_model(model, MODELS[name]())
        for cap_gib in asked.caps:
            compare(model, cap_gib)


if __name__ == "__main__":
    main()
