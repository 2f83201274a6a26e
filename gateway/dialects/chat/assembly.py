"""A whole chat answer, from a server that streams though it was not asked to."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from backends.http.sse import EventSplitter, data_of
from gateway.dialects.body import Json
from gateway.dialects.chat.mender import Mender
from gateway.failures import Failure

_STREAM = re.compile(rb"\s*(?:data|event|id|retry)?:")
_GROWING = ("content", "reasoning_content", "reasoning", "refusal", "text", "name", "arguments", "input")


class _Fragments(list[str]):
    """Of a text, to be joined."""


def is_stream(body: bytes) -> bool:
    return bool(_STREAM.match(body))


def assembled(body: bytes, model: str, is_chat: bool) -> bytes:
    events = [data for event in EventSplitter().feed(body + b"\n\n") if (data := data_of(event))]
    mender, is_done = Mender(model, is_chat), b"[DONE]" in events
    answer: Json = {}
    choices: dict[int, Json] = {}
    calls: dict[int, dict[int, Json]] = {}
    for data in events[: events.index(b"[DONE]")] if is_done else events:
        chunk = msgspec.json.decode(mender.event(data)[0])
        for choice in chunk.pop("choices"):
            for piece in (choice["delta"].pop("tool_calls", None) if is_chat else None) or ():
                add_piece(calls.setdefault(choice["index"], {}).setdefault(piece.pop("index"), {}), piece)
            add_piece(choices.setdefault(choice["index"], {}), choice)
        answer |= {name: value for name, value in chunk.items() if value is not None}
    if mender.missing_endings() and not is_done:
        raise Failure("upstream_error", "its stream ended before the answer did")
    for index, called in calls.items():
        choices[index]["delta"]["tool_calls"] = list(called.values())
    return msgspec.json.encode(answer | {"choices": [joined(choices[index]) for index in sorted(choices)]})


def add_piece(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        known = whole.get(name)
        if isinstance(value, str) and name in _GROWING:
            whole[name] = known = known if isinstance(known, _Fragments) else _Fragments()
            known.append(value)
        elif isinstance(value, dict):
            whole[name] = known = known if isinstance(known, dict) else {}
            add_piece(known, value)
        elif isinstance(value, list) and type(known) is list:
            known += value
        elif value is not None or name not in whole:
            whole[name] = value


def joined(value: Any) -> Any:
    if isinstance(value, _Fragments):
        return "".join(value)
    if isinstance(value, dict):
        return {name: joined(inner) for name, inner in value.items()}
    return [joined(inner) for inner in value] if isinstance(value, list) else value
