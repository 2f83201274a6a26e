"""Real llama.cpp's tokens per second through Stoker, as a share of the same server's when it is called directly."""

import argparse
import json
import statistics
import time
import urllib.request
from pathlib import Path

from backends.llama.choice import find_llama_server
from backends.models.resolve import resolve_gguf
from benchmarks.overhead_gateways import Program, running, stoker
from gateway.config.starter import STARTER_MODEL

TOKENS = 200


def tokens_per_second(url: str) -> float:
    """Of one streamed answer, from the request to its last byte."""
    body = {"model": "auto", "messages": [{"role": "user", "content": "Tell a long story."}], "stream": True}
    body |= {"max_tokens": TOKENS, "ignore_eos": True, "temperature": 0}
    started = time.perf_counter()
    with urllib.request.urlopen(f"{url}/v1/chat/completions", json.dumps(body).encode()) as answer:
        if b'"finish_reason":"length"' not in answer.read():
            raise SystemExit(f"{url} did not give {TOKENS} tokens")
    return TOKENS / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=STARTER_MODEL)
    parser.add_argument("--threads", help="default: the engine's own")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    engine = [str(find_llama_server()), "--model", str(resolve_gguf(options.model)), "--ctx-size", "2048"]
    engine += ["--threads", options.threads] if options.threads else []

    def command(_: Path, __: Path, port: int, ___: str) -> list[str]:
        return [*engine, "--host", "127.0.0.1", "--port", str(port)]

    with (
        running(Program("llama.cpp", command, "/health")) as direct,
        running(stoker("stoker", engine="llama.cpp"), direct.url) as gateway,
    ):
        tokens_per_second(gateway.url)
        pairs = [(tokens_per_second(direct.url), tokens_per_second(gateway.url)) for _ in range(options.rounds)]
    alone, relayed = (statistics.median(each) for each in zip(*pairs, strict=True))
    print(f"{options.model}: {alone:.1f} tokens/s directly, {relayed:.1f} through Stoker: {relayed / alone:.1%}")


if __name__ == "__main__":
    main()
