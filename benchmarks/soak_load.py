"""What the soak's clients send."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random

import msgspec

from benchmarks.soak_answers import mark, pieces
from benchmarks.soak_site import BUDGETED, LIMITS, authorization


def _deck(shares: Mapping[str, int]) -> list[str]:
    return [name for name, share in shares.items() for _ in range(share)]


DIALECTS = ("chat/completions", "messages", "responses")
PAID_MODELS = {"paid": 20, "anthropic": 80, "openai": 56, "litellm": 4}
MODELS = {"auto": 540, "engine": 150, "cheapest": 90, "deferring": 30, "vote": 30} | PAID_MODELS
KEYS = {"owner": 500, "member": 460} | dict.fromkeys(LIMITS, 10) | dict.fromkeys(BUDGETED, 5)
HABITS = {"reads": 895, "leaves early": 30, "leaves midway": 70, "reads slowly": 5}
"""Models, keys and habits are in thousandths. A key with a budget asks only for paid models."""
SEARCHING = {"deferring": 1.0, "vote": 0.1, "anthropic": 0.1, "openai": 0.1, "litellm": 0.1}
"""The share of a route's conversations that bring enough tools to have them deferred."""

_MODELS, _PAID_MODELS, _KEYS, _HABITS = map(_deck, (MODELS, PAID_MODELS, KEYS, HABITS))
_WORDS = ("the", "file", "test", "returns", "error", "line", "value", "config", "import", "path\n", '"x"', "naïve")
_PROSE = " ".join(Random(0).choices(_WORDS, k=10_000))
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


def _tools(endpoint: str, others: int) -> msgspec.Raw:
    tools = [{"name": "read", "description": "Read a file."}]
    tools += [{"name": f"service_{number}", "description": f"Runs job {number}. " * 25} for number in range(others)]
    forms = {
        "chat/completions": [{"type": "function", "function": tool | {"parameters": _SCHEMA}} for tool in tools],
        "messages": [tool | {"input_schema": _SCHEMA} for tool in tools],
        "responses": [tool | {"type": "function", "parameters": _SCHEMA} for tool in tools],
    }
    return msgspec.Raw(msgspec.json.encode(forms[endpoint]))


_ONE_TOOL, _MANY_TOOLS = ({endpoint: _tools(endpoint, others) for endpoint in DIALECTS} for others in (0, 24))


@dataclass(slots=True)
class Request:
    number: int
    key: str
    endpoint: str
    kind: str
    habit: str
    body: bytes
    headers: dict[str, str]
    gives_feedback: bool = False


def _text(rng: Random) -> str:
    start = rng.randrange(len(_PROSE) // 2)
    return f"{rng.getrandbits(64):x} {_PROSE[start : start + rng.choice([50, 500, 3000])]}"


def _body(endpoint: str, history: list[dict[str, str]], **fields: object) -> bytes:
    own = {"input": history} if endpoint == "responses" else {"messages": history, "max_tokens": 500}
    return msgspec.json.encode(own | fields)


def held(number: int, key: str) -> Request:
    endpoint, history = DIALECTS[number % 3], [{"role": "user", "content": mark(number, "held")}]
    body = _body(endpoint, history, model="steady", stream=True)
    return Request(number, key, endpoint, "held", "reads", body, authorization(key))


def conversation(rng: Random, numbers: Iterator[int]) -> Iterator[Request]:
    """One client's requests, each extending the last. Some have a task that was never seen before."""
    headers = authorization(key := rng.choice(_KEYS))
    if rng.random() < 0.2:
        headers["x-stoker-task"] = f"task-{rng.getrandbits(rng.choice([1, 1, 1, 64]))}"
    if rng.random() < 0.3:
        headers["x-stoker-session"] = f"{rng.getrandbits(64):x}"
    endpoint, model = rng.choice(DIALECTS), rng.choice(_PAID_MODELS if key in BUDGETED else _MODELS)
    tools, kinds = ({"tools": _ONE_TOOL[endpoint]}, ["text", "call"]) if rng.random() < 0.4 else ({}, ["text"])
    if rng.random() < SEARCHING.get(model, 0):
        tools, kinds = {"tools": _MANY_TOOLS[endpoint]}, ["text", "call", "search", "search"]
    history: list[dict[str, str]] = []
    for _, number in zip(range(rng.choice([1, 1, 1, 3, 8])), numbers, strict=False):
        if rng.random() < 0.05:
            body = msgspec.json.encode({"model": "vectors", "input": mark(number, "vector")})
            yield Request(number, key, "embeddings", "vector", "reads", body, headers)
            continue
        habit = rng.choice(_HABITS)
        kind = "long" if habit == "reads slowly" else rng.choice(kinds)
        history.append({"role": "user", "content": _text(rng) + mark(number, kind)})
        body = _body(endpoint, history, model=model, stream=habit == "leaves midway" or rng.random() < 0.5, **tools)
        yield Request(number, key, endpoint, kind, habit, body, headers, gives_feedback=rng.random() < 0.02)
        history.append({"role": "assistant", "content": "".join(pieces(number, "text"))})
