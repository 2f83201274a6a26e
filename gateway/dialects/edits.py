"""The cache's repairs as edits to a JSON body that has a list of tools and a list of messages."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Raw

from gateway.dialects import body as bodies
from gateway.dialects.body import Fields

MOVED = "[This line is given at the end of the conversation.]"

_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_LIST = msgspec.json.Decoder(list[Raw] | None)


def tools_in(fields: Fields) -> list[bytes]:
    """Each as compact JSON, without a cache breakpoint: that belongs to a place in the list, not to a tool."""
    listed = _LIST.decode(fields.get("tools", b"null")) or []
    return [msgspec.json.format(bodies.edited(bytes(tool), cache_control=None), indent=-1) for tool in listed]


def with_tools(fields: Fields, tools: list[bytes]) -> bytes:
    marks = [_FIELDS.decode(tool).get("cache_control") for tool in _LIST.decode(fields["tools"]) or ()]
    listed = [Raw(bodies.edited(tool, cache_control=mark)) for tool, mark in zip(tools, marks, strict=True)]
    return msgspec.json.encode({**fields, "tools": listed})


def with_lines_last(
    fields: Fields, lines: list[bytes], instructions_field: str | None, history_field: str, turns: int
) -> bytes:
    """The last `turns` items of the history are the conversation. Those before them are instructions too."""
    moved = [line.decode() for line in lines]
    body: dict[str, Any] = dict(fields)
    if instructions_field in body:
        body[instructions_field] = _without(msgspec.json.decode(body[instructions_field]), moved)
    history: str | list[Any] = msgspec.json.decode(body[history_field], type=str | list[Raw])
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    leading = len(history) - turns
    instructions = [_without(msgspec.json.decode(raw), moved) for raw in history[:leading]]
    body[history_field] = [*instructions, *history[leading:], {"role": "user", "content": "\n".join(moved)}]
    return msgspec.json.encode(body)


def _without(value: Any, lines: list[str]) -> Any:
    """A line leaves a fixed note behind, so that a heading keeps its sense and no text is left empty."""
    if isinstance(value, str):
        return "\n".join(MOVED if line in lines else line for line in value.split("\n"))
    if isinstance(value, list):
        return [_without(item, lines) for item in value]
    return {name: _without(item, lines) for name, item in value.items()} if isinstance(value, dict) else value
