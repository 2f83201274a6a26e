"""The workloads, and the client that sends them."""

import asyncio
import json
import random
import secrets
import time
from collections.abc import Callable, Iterator

import aiohttp

from benchmarks.overhead_upstream import LAST_WORD, MODEL, PACED_MARK

Workload = Callable[[random.Random], Iterator[bytes]]
"""One client's request bodies, without end."""

# Every gateway is sent it, but only LiteLLM checks it: its proxy does not start without a key.
THROW_AWAY_KEY = f"sk-{secrets.token_hex(32)}"
_HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {THROW_AWAY_KEY}"}
_WORDS = (
    "the",
    "file",
    "test",
    "returns",
    "error",
    "line",
    "value",
    "config",
    "def",
    "import",
    "self",
    "path\n",
    '"x"',
)
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Use this to {name} a file.",
            "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
        },
    }
    for name in ("read", "write", "search", "run")
]


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _text(rng: random.Random, words: int) -> str:
    return f"{rng.getrandbits(64):x} " + " ".join(rng.choices(_WORDS, k=words))


def _step(rng: random.Random, output: str) -> bytes:
    """A tool call and its result: two messages, about 1 KB."""
    call_id = f"call_{rng.getrandbits(64):x}"
    call = {"id": call_id, "type": "function", "function": {"name": "read", "arguments": '{"path":"main.py"}'}}
    messages = [
        {"role": "assistant", "content": "Reading on.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": f"{call_id} {output}"},
    ]
    return b"," + _json(messages)[1:-1]


def agent(rng: random.Random) -> Iterator[bytes]:
    """Conversations that grow from 180 to 220 messages, each turn extending the last: 100 KB on average."""
    outputs = [_text(rng, 122) for _ in range(16)]
    while True:
        opening = [{"role": "system", "content": _text(rng, 300)}, {"role": "user", "content": _text(rng, 20)}]
        body = _json({"model": MODEL, "tools": _TOOLS, "messages": opening})[:-2]
        body += b"".join(_step(rng, rng.choice(outputs)) for _ in range(88))
        for _ in range(21):
            body += _step(rng, rng.choice(outputs))
            yield body + b"]}"


def _questions(rng: random.Random, suffix: str = "", **fields: object) -> Iterator[bytes]:
    while True:
        yield _json({"model": MODEL, "messages": [{"role": "user", "content": _text(rng, 12) + suffix}], **fields})


WORKLOADS: dict[str, Workload] = {
    "agent": agent,
    "chat": _questions,
    "stream": lambda rng: _questions(rng, stream=True),
    # Tokens that come back to back get read several at a time. These come one by one, as from a real engine.
    "paced-stream": lambda rng: _questions(rng, PACED_MARK.decode(), stream=True),
}


async def send(url: str, workload: str, seed: str, clients: int, seconds: float) -> list[float]:
    """Keep `clients` requests in flight, and return each one's seconds to its last byte. A wrong answer raises."""
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds

    async def client(session: aiohttp.ClientSession, number: int) -> None:
        for body in WORKLOADS[workload](random.Random(f"{seed}/{workload}/{number}")):
            started = time.perf_counter()
            async with session.post(f"{url}/v1/chat/completions", data=body) as response:
                answer = await response.read()
            latencies.append(time.perf_counter() - started)
            if response.status != 200 or LAST_WORD.encode() not in answer:
                raise RuntimeError(f"{url} gave a wrong answer to `{workload}`: {response.status} {answer[-300:]!r}")
            if time.perf_counter() > deadline:
                return

    async with aiohttp.ClientSession(headers=_HEADERS) as session:
        await asyncio.gather(*(client(session, number) for number in range(clients)))
    return latencies
