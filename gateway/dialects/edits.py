"""The cache's repairs, applied to the wire. All three dialects list tools and history alike."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Raw

from gateway.dialects import body as bodies
from gateway.dialects.base import Call
from gateway.dialects.segments import SegmentMemo

MOVED = "[This line is given at the end of the conversation.]"

_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_LIST = msgspec.json.Decoder(list[Raw] | None)


def tools_of(call: Call) -> list[bytes]:
    """Each as compact JSON, without a cache breakpoint: that belongs to a place in the list, not to a tool."""
    listed = _LIST.decode(call.fields.get("tools", b"null")) or []
    return [msgspec.json.format(bodies.edited(bytes(tool), cache_control=None), indent=-1) for tool in listed]


def with_tools(call: Call, tools: list[bytes], memo: SegmentMemo) -> Call:
    marks = [_FIELDS.decode(tool).get("cache_control") for tool in _LIST.decode(call.fields["tools"]) or ()]
    listed = [Raw(bodies.edited(tool, cache_control=mark)) for tool, mark in zip(tools, marks, strict=True)]
    return call.dialect.parse(msgspec.json.encode({**call.fields, "tools": listed}), memo)


def with_lines_last(call: Call, lines: list[bytes], memo: SegmentMemo) -> Call:
    """With these lines of the instructions moved to a last message of their own."""
    dialect, moved = call.dialect, [line.decode() for line in lines]
    body: dict[str, Any] = dict(call.fields)
    if dialect.instructions in body:
        body[dialect.instructions] = _without(msgspec.json.decode(body[dialect.instructions]), moved)
    history: str | list[Any] = msgspec.json.decode(body[dialect.history], type=str | list[Raw])
    if isinstance(history, str):
        history = [{"role": "user", "content": history}]
    leading = call.prompt.preamble - len(call.prompt.segments) + len(history)
    instructions = [_without(msgspec.json.decode(raw), moved) for raw in history[:leading]]
    body[dialect.history] = [*instructions, *history[leading:], {"role": "user", "content": "\n".join(moved)}]
    return dialect.parse(msgspec.json.encode(body), memo)


def _without(value: Any, lines: list[str]) -> Any:
    """A line leaves a fixed note behind, so that a heading keeps its sense and no text is left empty."""
    if isinstance(value, str):
        return "\n".join(MOVED if line in lines else line for line in value.split("\n"))
    if isinstance(value, list):
        return [_without(item, lines) for item in value]
    return {name: _without(item, lines) for name, item in value.items()} if isinstance(value, dict) else value
