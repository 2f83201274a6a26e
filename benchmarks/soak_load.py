"""The soak's clients: what they send, how they misbehave, and what each made of its answer."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

import aiohttp
import msgspec

from benchmarks.soak_upstream import mark, pieces

HUNG_SECONDS = 90
"""Far longer than all of a request's attempts may take under the soak's timeouts."""
DIALECTS = ("chat/completions", "messages", "responses")
MODELS = {"auto": 62, "engine": 20, "cheapest": 12, "paid": 6}
HABITS = {"reads": 895, "leaves early": 30, "leaves midway": 70, "reads slowly": 5}

_WORDS = ("the", "file", "test", "returns", "error", "line", "value", "config", "import", "path\n", '"x"', "naïve")
_READ = {"name": "read", "description": "Read a file."}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_TOOLS = {
    "chat/completions": [{"type": "function", "function": _READ | {"parameters": _SCHEMA}}],
    "messages": [_READ | {"input_schema": _SCHEMA}],
    "responses": [_READ | {"type": "function", "parameters": _SCHEMA}],
}


@dataclass(slots=True)
class Request:
    number: int
    endpoint: str
    kind: str
    habit: str
    body: bytes
    headers: dict[str, str]
    gives_feedback: bool = False


@dataclass
class Seen:
    """All that the clients know."""

    outcomes: Counter[str] = field(default_factory=Counter)
    by_id: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Each request's number and outcome, if it stayed for its id."""
    verdicts: dict[str, str] = field(default_factory=dict)
    """Feedback that was acknowledged."""


def _text(rng: Random, words: int) -> str:
    return f"{rng.getrandbits(64):x} " + " ".join(rng.choices(_WORDS, k=words))


def _body(endpoint: str, history: list[dict[str, str]], **fields: object) -> bytes:
    own = {"input": history} if endpoint == "responses" else {"messages": history, "max_tokens": 500}
    return msgspec.json.encode(own | fields)


def held(number: int) -> Request:
    endpoint, history = DIALECTS[number % 3], [{"role": "user", "content": mark(number, "held")}]
    return Request(number, endpoint, "held", "reads", _body(endpoint, history, model="steady", stream=True), {})


def conversation(rng: Random, numbers: Iterator[int]) -> Iterator[Request]:
    """One client's requests, each extending the last. Some have a task that was never seen before."""
    headers = {"x-stoker-task": f"task-{rng.getrandbits(rng.choice([1, 1, 1, 64]))}"} if rng.random() < 0.2 else {}
    if rng.random() < 0.3:
        headers["x-stoker-session"] = f"{rng.getrandbits(64):x}"
    endpoint, model = rng.choice(DIALECTS), rng.choices(list(MODELS), list(MODELS.values()))[0]
    tools = {"tools": _TOOLS[endpoint]} if rng.random() < 0.4 else {}
    history: list[dict[str, str]] = []
    for _, number in zip(range(rng.choice([1, 1, 1, 3, 8])), numbers, strict=False):
        habit = rng.choices(list(HABITS), list(HABITS.values()))[0]
        if rng.random() < 0.05:
            body = msgspec.json.encode({"model": "vectors", "input": mark(number, "vector")})
            yield Request(number, "embeddings", "vector", "reads", body, headers)
            continue
        kind = "long" if habit == "reads slowly" else "call" if tools and rng.random() < 0.5 else "text"
        history.append({"role": "user", "content": _text(rng, rng.choice([10, 100, 600])) + mark(number, kind)})
        body = _body(endpoint, history, model=model, stream=habit == "leaves midway" or rng.random() < 0.5, **tools)
        yield Request(number, endpoint, kind, habit, body, headers, gives_feedback=rng.random() < 0.02)
        history.append({"role": "assistant", "content": "".join(pieces(number, "text"))})


class Clients:
    def __init__(self, port: int, session: aiohttp.ClientSession, seen: Seen) -> None:
        self._port, self._session, self._seen = port, session, seen
        self._url = f"http://127.0.0.1:{port}/v1"

    async def send(self, request: Request, on_begin: Callable[[], None] = lambda: None) -> None:
        try:
            async with asyncio.timeout(HUNG_SECONDS):
                outcome = await (
                    self._leave(request) if request.habit == "leaves early" else self._ask(request, on_begin)
                )
        except TimeoutError:
            outcome = "hung"
        except aiohttp.ClientError:
            outcome = "dropped"
        self._seen.outcomes[outcome] += 1

    async def _leave(self, request: Request) -> str:
        """On a bare socket, so that the request has surely been sent."""
        _, writer = await asyncio.open_connection("127.0.0.1", self._port)
        head = f"POST /v1/{request.endpoint} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(request.body)}\r\n\r\n"
        writer.write(head.encode() + request.body)
        await asyncio.sleep(request.number % 40 / 200)
        writer.close()
        await writer.wait_closed()
        return "left early"

    async def _ask(self, request: Request, on_begin: Callable[[], None]) -> str:
        url = f"{self._url}/{request.endpoint}"
        async with self._session.post(url, data=request.body, headers=request.headers) as response:
            request_id, answer = response.headers["x-stoker-request-id"], await response.content.readany()
            on_begin()
            if request.habit == "leaves midway" and response.status == 200:
                response.close()
                outcome = "left midway"
            else:
                while piece := await response.content.read(16384):
                    answer += piece
                    if request.habit == "reads slowly":
                        await asyncio.sleep(0.02)
                outcome = _outcome(request, response, answer)
        self._seen.by_id[request_id] = request.number, outcome
        if request.gives_feedback and outcome == "whole":
            verdict = {"id": request_id, "accepted": request.number % 5 > 0}
            async with self._session.post(f"{self._url}/feedback", json=verdict, raise_for_status=True):
                self._seen.verdicts[request_id] = "accepted" if verdict["accepted"] else "rejected"
        return outcome


def _outcome(request: Request, response: aiohttp.ClientResponse, answer: bytes) -> str:
    """As an SDK judges: a 200 that ends with no error event is a success."""
    if response.status != 200:
        return "refused" if response.status != 500 else "internal error"
    try:
        if response.content_type != "text/event-stream":
            said = _plain(request.endpoint, msgspec.json.decode(answer))
        else:
            events = [msgspec.json.decode(line[6:]) for line in answer.split(b"\n") if line.startswith(b"data: {")]
            if any(event.get("error") for event in events):
                return "error event"
            said = "".join(_delta(request.endpoint, event) for event in events)
    except (msgspec.DecodeError, LookupError):
        return "false success"
    right = str([request.number]) if request.kind == "vector" else "".join(pieces(request.number, request.kind))
    return "whole" if said == right else "false success"


def _plain(endpoint: str, answer: Any) -> str:
    if endpoint == "embeddings":
        return str(answer["data"][0]["embedding"])
    if endpoint == "messages":
        return "".join(each.get("text") or msgspec.json.encode(each["input"]).decode() for each in answer["content"])
    if endpoint == "responses":
        return "".join(each.get("arguments") or each["content"][0]["text"] for each in answer["output"])
    return _chat_text(answer["choices"][0]["message"])


def _delta(endpoint: str, event: Any) -> str:
    if endpoint == "messages":
        return event.get("delta", {}).get("text") or event.get("delta", {}).get("partial_json", "")
    return event.get("delta", "") if endpoint == "responses" else _chat_text(event["choices"][0]["delta"])


def _chat_text(message: Any) -> str:
    return message.get("content") or "".join(call["function"]["arguments"] for call in message.get("tool_calls", ()))
