"""Stoker with its defaults beside real Ollama: the same GGUF file, threads and prompts, taking turns."""

import argparse
import json
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from backends.llama import conda
from backends.llama.binary import output_of, tool_beside
from backends.llama.choice import find_llama_server
from backends.models.resolve import resolve_gguf
from backends.models.store import cache_folder, replacing
from backends.placement.bandwidth import engine_threads
from benchmarks.ollama_prompts import WORKLOADS, Workload
from benchmarks.overhead_gateways import ROOT, Program, running, write_config
from gateway.commands import engine

OLLAMA = "ollama ==0.24.0"
GRANITE, SMOLLM = "ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {"granite-q4": (GRANITE, "Q4_K_M"), "granite-q8": (GRANITE, "Q8_0"), "smollm2": (SMOLLM, "Q8_0")}
# Ollama does not read Granite's template from the file. The prompts' token counts are checked to be equal.
TEMPLATES = {
    GRANITE: "{{ range .Messages }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}<|end_of_text|>\n{{ end }}"
    "<|start_of_role|>assistant<|end_of_role|>",
    SMOLLM: "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n",
}
_JSON = {"content-type": "application/json"}


@dataclass(frozen=True)
class Answers:
    """Of one request, or of several that were sent at once."""

    seconds: float
    prompt_tokens: int
    completion_tokens: int

    @property
    def speed(self) -> float:
        """From the request to the last token. Two engines' greedy answers can part ways, so it is per token."""
        return self.completion_tokens / self.seconds


def ask(url: str, prompt: str, max_tokens: int, number: int) -> Answers:
    # The number comes first, so that no engine has the prompt in its cache.
    messages = [{"role": "system", "content": f"{number}. You are a careful assistant."}]
    body = {"model": "local", "messages": [*messages, {"role": "user", "content": prompt}], "max_tokens": max_tokens}
    body |= {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), _JSON)
    started = time.perf_counter()
    with urllib.request.urlopen(request, timeout=900) as response:
        events = [line for line in response if line.startswith(b"data: {")]
    usage = json.loads(events[-1].removeprefix(b"data: "))["usage"]
    return Answers(time.perf_counter() - started, usage["prompt_tokens"], usage["completion_tokens"])


def ask_at_once(url: str, prompts: list[str], max_tokens: int, number: int) -> Answers:
    started = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        all_of = list(pool.map(lambda prompt: ask(url, prompt, max_tokens, number), prompts))
    seconds = time.perf_counter() - started
    return Answers(seconds, sum(each.prompt_tokens for each in all_of), sum(each.completion_tokens for each in all_of))


def gguf(repository: str, quant: str) -> Path:
    imported = resolve_gguf(repository)
    if quant == "Q8_0":
        return imported
    target = ROOT / ".tools" / f"{Path(repository).name}-{quant}.gguf"
    if not target.exists():
        quantize = tool_beside(find_llama_server(), "llama-quantize")
        with replacing(target) as draft:
            output_of(quantize, ["--allow-requantize", str(imported), str(draft), quant], timeout_s=1800)
    return target


@contextmanager
def ollama(model: Path, template: str, slots: int) -> Iterator[str]:
    prefix = ROOT / ".tools" / "ollama"
    conda.install(prefix, [OLLAMA], "ollama")
    binary = str(prefix / "bin" / "ollama")

    def settings(port: int | str) -> list[str]:
        return ["env", f"OLLAMA_HOST=127.0.0.1:{port}", "OLLAMA_NO_CLOUD=1", "OLLAMA_KEEP_ALIVE=1h"]

    def command(_: Path, scratch: Path, port: int, __: str) -> list[str]:
        return [*settings(port), f"OLLAMA_NUM_PARALLEL={slots}", binary, "serve"]

    with running(Program("ollama", command, "/api/version")) as server:
        home = Path(server.process.cwd())
        # Its default penalty on repeats would make it write other text than a plain greedy request gets.
        parameters = f"PARAMETER num_thread {engine_threads()}\nPARAMETER repeat_penalty 1\n"
        (home / "Modelfile").write_text(f'FROM {model}\n{parameters}TEMPLATE """{template}"""\n')
        create = [*settings(server.url.rpartition(":")[2]), binary, "create", "local"]
        subprocess.run(create, cwd=home, env={"HOME": str(home)}, check=True, capture_output=True)
        yield server.url


@contextmanager
def stoker(model: Path, **settings: object) -> Iterator[str]:
    def command(bin_folder: Path, scratch: Path, port: int, _: str) -> list[str]:
        backends = {"local": {"engine": "llama.cpp", "model": str(model), **settings}}
        config = {"server": {"port": port}, "state_dir": str(scratch / "state"), "backends": backends}
        # It has the installed engine, in a cache that holds no tuned settings.
        (scratch / ".cache" / "stoker").mkdir(parents=True)
        (scratch / ".cache" / "stoker" / "engines").symlink_to(cache_folder() / "engines")
        return [str(bin_folder / "stoker"), "serve", "--config", write_config(scratch / "stoker.yaml", config)]

    with running(Program("stoker", command, "/ready")) as server:
        yield server.url


def compare(workload: Workload, ours: str, theirs: str, rounds: int, numbers: Iterator[int]) -> str:
    """A table row. Each prompt's ratio is its median over the rounds, and the row's their geometric mean."""
    ratios, seen = [], {ours: [], theirs: []}
    for prompts in [workload.prompts] if workload.at_once else [[prompt] for prompt in workload.prompts]:
        for _ in range(rounds):
            number = next(numbers)
            for url in (ours, theirs) if number % 2 else (theirs, ours):
                seen[url].append(ask_at_once(url, prompts, workload.max_tokens, number))
            if seen[ours][-1].prompt_tokens != seen[theirs][-1].prompt_tokens:
                raise SystemExit(f"The engines read different prompts: {seen[ours][-1]} and {seen[theirs][-1]}")
        pairs = zip(seen[ours][-rounds:], seen[theirs][-rounds:], strict=True)
        ratios.append(statistics.median(one.speed / other.speed for one, other in pairs))

    def summary(url: str) -> str:
        read, written = sum(each.prompt_tokens for each in seen[url]), sum(each.completion_tokens for each in seen[url])
        return f"{(read if workload.max_tokens == 1 else written) / sum(each.seconds for each in seen[url]):.0f}"

    each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    return f"{summary(ours)} | {summary(theirs)} | {statistics.geometric_mean(ratios):.2f} | {each} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--only", default="", help="the rows whose names hold this")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    engine.install()
    (ROOT / ".tools").mkdir(exist_ok=True)
    numbers = count(100)
    print("\n| Model | Workload | Stoker, tokens/s | Peer, tokens/s | Ratio | For each prompt |")
    print("|---|---|--:|--:|--:|---|")
    for name in options.models:
        repository, quant = MODELS[name]
        model, template = gguf(repository, quant), TEMPLATES[repository]
        prose = next(workload for workload in WORKLOADS if workload.name == "prose")
        at_once = [workload for workload in WORKLOADS if workload.at_once]
        peers = (
            ("", ollama(model, template, slots=1), WORKLOADS),
            (", Ollama with four slots", ollama(model, template, slots=4), at_once),
            (", against `speculate: false`", stoker(model, speculate=False), [prose]),
        )
        with stoker(model) as ours:
            for note, peer, workloads in peers:
                wanted = [workload for workload in workloads if options.only in f"{workload.name}{note}"]
                with peer if wanted else nullcontext(ours) as theirs:
                    for url in (ours, theirs):
                        ask(url, "Say hello to all of us, at length.", 32, next(numbers))  # loaded and paged in
                    for workload in wanted:
                        row = compare(workload, ours, theirs, options.rounds, numbers)
                        print(f"| {name} | {workload.name}{note} | {row}", flush=True)


if __name__ == "__main__":
    main()
