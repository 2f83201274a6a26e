"""The workloads, and the client that sends them."""

import asyncio
import random
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import aiohttp

from benchmarks.overhead_coding import coding_turns, compact, text
from benchmarks.overhead_upstream import CLAUDE, LAST_WORD, MODEL, PACED_MARK

# Every gateway is sent it, but only LiteLLM checks it: its proxy does not start without a key.
THROW_AWAY_KEY = f"sk-{secrets.token_hex(32)}"
_HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {THROW_AWAY_KEY}"}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_TOOLS = {name: f"Use this to {name} a file." for name in ("read", "write", "search", "run")}


@dataclass(frozen=True)
class Workload:
    bodies: Callable[[random.Random], Iterator[bytes]]
    """One client's, without end."""
    endpoint: str = "chat/completions"


def _opening(endpoint: str, system: str, question: str) -> dict[str, object]:
    """The history comes last, so that a turn can be appended to the bytes."""
    user = {"role": "user", "content": question}
    if endpoint == "messages":
        tools = [{"name": name, "description": use, "input_schema": _SCHEMA} for name, use in _TOOLS.items()]
        return {"model": MODEL, "max_tokens": 1000, "tools": tools, "system": system, "messages": [user]}
    functions = [{"name": name, "description": use, "parameters": _SCHEMA} for name, use in _TOOLS.items()]
    if endpoint == "responses":
        tools = [{"type": "function", **each} for each in functions]
        return {"model": MODEL, "tools": tools, "instructions": system, "input": [user]}
    tools = [{"type": "function", "function": each} for each in functions]
    return {"model": MODEL, "tools": tools, "messages": [{"role": "system", "content": system}, user]}


def _step(endpoint: str, rng: random.Random, output: str) -> bytes:
    """A tool call and its result, about 1 KB."""
    call_id, function = f"call_{rng.getrandbits(64):x}", {"name": "read", "arguments": '{"path":"main.py"}'}
    said, result = {"role": "assistant", "content": "Reading on."}, f"{call_id} {output}"
    if endpoint == "messages":
        use = {"type": "tool_use", "id": call_id, "name": "read", "input": {"path": "main.py"}}
        items = [
            said | {"content": [{"type": "text", "text": said["content"]}, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
        ]
    elif endpoint == "responses":
        call = {"type": "function_call", "call_id": call_id, **function}
        items = [said, call, {"type": "function_call_output", "call_id": call_id, "output": result}]
    else:
        calls = [{"id": call_id, "type": "function", "function": function}]
        items = [said | {"tool_calls": calls}, {"role": "tool", "tool_call_id": call_id, "content": result}]
    return b"," + compact(items)[1:-1]


def _agent(endpoint: str = "chat/completions", steps: int = 100, model: str = MODEL) -> Workload:
    """Conversations of 21 turns, each extending the last. With 100 steps: 200 messages and 100 KB on average."""

    def bodies(rng: random.Random) -> Iterator[bytes]:
        outputs = [text(rng, 122) for _ in range(16)]
        while True:
            body = compact(_opening(endpoint, text(rng, 300), text(rng, 20)) | {"model": model})[:-2]
            body += b"".join(_step(endpoint, rng, rng.choice(outputs)) for _ in range(steps - 12))
            for _ in range(21):
                body += _step(endpoint, rng, rng.choice(outputs))
                yield body + b"]}"

    return Workload(bodies, endpoint)


def _coding(endpoint: str = "chat/completions") -> Workload:
    return Workload(partial(coding_turns, endpoint), endpoint)


def _questions(endpoint: str = "chat/completions", suffix: str = "", **fields: object) -> Workload:
    def bodies(rng: random.Random) -> Iterator[bytes]:
        history = "input" if endpoint == "responses" else "messages"
        while True:
            yield compact({"model": MODEL, history: [{"role": "user", "content": text(rng, 12) + suffix}], **fields})

    return Workload(bodies, endpoint)


WORKLOADS = {
    "agent": _agent(),
    "chat": _questions(),
    "stream": _questions(stream=True),
    # Tokens that come back to back get read several at a time. These come one by one, as from a real engine.
    "paced-stream": _questions(suffix=PACED_MARK.decode(), stream=True),
    "coding": _coding(),
}
CPU_ONLY = ("coding",)
VARIANTS = {
    "agent, ten times the size": _agent(steps=1000),
    "agent, as Messages": _agent("messages"),
    "agent, as Responses": _agent("responses"),
    "coding, as Claude Code": _coding("messages"),
    "coding, as Codex": _coding("responses"),
    "stream, as Messages": _questions("messages", stream=True, max_tokens=1000),
    "stream, as Responses": _questions("responses", stream=True),
}
"""For Stoker alone. Each is named after the workload that it is set against."""
TO_CLAUDE = "agent, to Claude"
_ALL = WORKLOADS | VARIANTS | {TO_CLAUDE: _agent(model=CLAUDE)}


async def send(url: str, workload: str, seed: str, clients: int, seconds: float) -> list[float]:
    """Keep `clients` requests in flight, and return each one's seconds to its last byte. A wrong answer raises."""
    load = _ALL[workload]
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds

    async def client(session: aiohttp.ClientSession, number: int) -> None:
        for body in load.bodies(random.Random(f"{seed}/{workload}/{number}")):
            started = time.perf_counter()
            async with session.post(f"{url}/v1/{load.endpoint}", data=body) as response:
                answer = await response.read()
            latencies.append(time.perf_counter() - started)
            if response.status != 200 or LAST_WORD.encode() not in answer:
                raise RuntimeError(f"{url} gave a wrong answer to `{workload}`: {response.status} {answer[-300:]!r}")
            if time.perf_counter() > deadline:
                return

    async with aiohttp.ClientSession(headers=_HEADERS) as session:
        await asyncio.gather(*(client(session, number) for number in range(clients)))
    return latencies
