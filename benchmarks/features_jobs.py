"""What each feature is asked to do, at any size."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from random import Random

from benchmarks.features_upstream import FLOATS_ONLY, LAST_WORD, SEARCH_MARK, WORDS

CHAT, MESSAGES, RESPONSES = "chat/completions", "messages", "responses"
SCREENSHOT_KB = 300


@dataclass(frozen=True)
class Requests:
    name: str
    size: int
    """The usual one, in the unit that the name gives."""
    endpoint: str
    body: Callable[[int, Random], dict]
    sign: str = LAST_WORD
    """Every right answer has it."""


@dataclass(frozen=True)
class Command:
    name: str
    size: int
    arguments: tuple[str, ...]
    line: Callable[[int, Random], dict]
    """From its number."""


def config(upstream: str) -> dict:
    engine = {"engine": "openai-compatible", "url": f"{upstream}/v1", "model": "bench", "local": True}
    engine |= {"tools": True, "images": True}
    paid = {"engine": "cloud", "url": f"{upstream}/v1", "api_key": "dummy"}
    backends = {
        "engine": engine,
        "one-slot": engine | {"max_concurrent": 1},
        FLOATS_ONLY: engine | {"model": FLOATS_ONLY},
        **{
            name: paid | {"model": f"openai/{name}", "price": {"input": usd, "output": usd}}
            for name, usd in (("small", 0.1), ("mini", 0.2), ("large", 10))
        },
    }
    routes = {
        "auto": {"backends": ["engine"]},
        "deferred": {"backends": ["engine"], "defer_tools": True},
        "vote": {"backends": ["small", "mini", "large"], "strategy": "agree"},
    }
    return {"backends": backends, "routes": routes}


def _text(words: int, rng: Random) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def _embeddings(model: str, form: str, inputs: int, rng: Random) -> dict:
    return {"model": model, "encoding_format": form, "input": [_text(100, rng) for _ in range(inputs)]}


@cache
def _noise(kilobytes: int) -> str:
    return base64.b64encode(Random(0).randbytes(kilobytes * 750)).decode()


def _asking(endpoint: str, model: str, content: object, **fields: object) -> dict:
    history = {"input" if endpoint == RESPONSES else "messages": [{"role": "user", "content": content}]}
    return {"model": model, **history, **({"max_tokens": 1000} if endpoint == MESSAGES else {}), **fields}


def image(endpoint: str, kilobytes: int, rng: Random, question: str = "What is this?", model: str = "auto") -> dict:
    data = f"{rng.getrandbits(64):016x}{_noise(kilobytes)}"
    url = f"data:image/png;base64,{data}"
    picture = {
        CHAT: {"type": "image_url", "image_url": {"url": url}},
        MESSAGES: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        RESPONSES: {"type": "input_image", "image_url": url},
    }[endpoint]
    words = {"type": "input_text" if endpoint == RESPONSES else "text", "text": question}
    return _asking(endpoint, model, [picture, words])


def _screenshots(count: int, rng: Random) -> dict:
    """An agent's turn. All but the last have been sent before."""
    earlier = [image(MESSAGES, SCREENSHOT_KB, Random(at))["messages"][0] for at in range(count - 1)]
    history = [each for turn in earlier for each in (turn, {"role": "assistant", "content": "Go on."})]
    last = image(MESSAGES, SCREENSHOT_KB, rng)
    return last | {"messages": history + last["messages"]}


def _vote(unit: str, size: int, rng: Random) -> dict:
    form = {"response_format": {"type": "json_object"}} if unit == "fields" else {}
    return _asking(CHAT, "vote", f"{_text(size, rng)} Write {size} {unit}.", **form)


@cache
def _tools(endpoint: str, count: int) -> list[dict]:
    rng, tools = Random(0), []
    for number in range(count):
        properties = {word: {"type": "string", "description": _text(10, rng)} for word in rng.sample(WORDS, 3)}
        named = {"name": f"{'_'.join(rng.sample(WORDS, 2))}_{number}", "description": _text(40, rng)}
        schema = {"type": "object", "properties": properties}
        tools.append(
            {
                CHAT: {"type": "function", "function": named | {"parameters": schema}},
                MESSAGES: named | {"input_schema": schema},
                RESPONSES: {"type": "function", **named, "parameters": schema},
            }[endpoint]
        )
    return tools


def _deferred(endpoint: str, count: int, rng: Random) -> dict:
    return _asking(endpoint, "deferred", f"{SEARCH_MARK} {_text(20, rng)}", tools=_tools(endpoint, count))


def _new_catalog(count: int, rng: Random) -> dict:
    body = _deferred(CHAT, count, rng)
    novel = {"type": "function", "function": {"name": f"tool_{rng.getrandbits(64):x}"}}
    return body | {"tools": [*body["tools"], novel]}


def _example(number: int, rng: Random) -> dict:
    return _asking(CHAT, "vote", _text(100, rng), expected=LAST_WORD if number % 10 else "Not done.")


def _batch_line(model: str, number: int, rng: Random) -> dict:
    return {"custom_id": f"line-{number}", "body": _asking(CHAT, model, _text(100, rng))}


_DIALECTS = {CHAT: "chat", MESSAGES: "Messages", RESPONSES: "Responses"}
JOBS: list[Requests | Command] = [
    *(
        Requests(f"Embeddings, {how}: inputs", 100, "embeddings", partial(_embeddings, model, form), '"index":99,')
        for how, model, form in (
            ("base64", "auto", "base64"),
            ("floats", "auto", "float"),
            ("floats made base64", FLOATS_ONLY, "base64"),
        )
    ),
    *(Requests(f"Image, as {name}: KB", 2000, path, partial(image, path)) for path, name in _DIALECTS.items()),
    Requests(f"Screenshots of {SCREENSHOT_KB} KB in a history, as Messages", 5, MESSAGES, _screenshots),
    Requests("`agree` on prose: words", 300, CHAT, partial(_vote, "words")),
    Requests("`agree` on JSON: fields", 30, CHAT, partial(_vote, "fields")),
    *(
        Requests(f"Deferred tools with a search, as {name}: tools", 200, path, partial(_deferred, path))
        for path, name in _DIALECTS.items()
    ),
    Requests("Deferred tools, a new list each time: tools", 200, CHAT, _new_catalog),
    Command("`stoker eval` on three backends: examples", 300, ("eval",), _example),
    Command("`stoker batch`: lines", 1000, ("batch", "--out", "out.jsonl"), partial(_batch_line, "auto")),
    Command("`stoker batch` with `agree`: lines", 500, ("batch", "--out", "out.jsonl"), partial(_batch_line, "vote")),
]
