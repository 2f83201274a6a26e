"""Telling a provider what to cache: Anthropic's breakpoints, and OpenAI's key."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cache.prompt import Prompt
from gateway.dialects.body import Json

_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_TOOLS_RUN = -1
_HOLD_BREAKPOINTS = ("tools", "function", "system", "messages", "content", "source", "tool_calls", "tool_references")
"""A `cache_control` anywhere else, as in a schema or a call's input, is the user's data."""


class Mark(Struct, frozen=True):
    """A place in a history that survives translation, which splits and joins messages but keeps who speaks when."""

    run: int
    """0 for the instructions; each change between the assistant and the others starts the next."""
    offset: int | None
    """From the run's start. None is its end."""


class Hints(Struct, frozen=True):
    marks: tuple[Mark, ...] = ()
    for_an_hour: bool = False
    """For these marks and the client's own."""
    key: str | None = None
    skips_write: bool = False
    """For a provider that would write, and charge for it, unasked."""
    has_waited: bool = False
    """For another request to write the same prefix."""

    @property
    def repairs(self) -> list[str]:
        made = {
            "waited_for_write": self.has_waited,
            "breakpoints": self.marks,
            "one_hour": self.for_an_hour,
            "prompt_cache_key": self.key,
            "no_cache_write": self.skips_write,
        }
        return [name for name, value in made.items() if value]


class _Role(Struct):
    role: str


_ROLES = msgspec.json.Decoder(list[_Role])
_LIST = msgspec.json.Decoder(list[Raw])
_OBJECT = msgspec.json.Decoder(dict[str, Raw])


def marks_at(prompt: Prompt, lengths: Iterable[int]) -> tuple[Mark, ...]:
    """The ends of these prefixes."""
    runs = _runs([segment.role for segment in prompt.segments])
    return tuple(
        Mark(run, None if runs[length : length + 1] != [run] else length - 1 - runs.index(run))
        for length, run in ((length, runs[length - 1]) for length in lengths)
    )


def own_marks(prompt: Prompt, top_level_mark: bytes) -> dict[int, float]:
    """The client's breakpoints, as prefix lengths with their lifetimes."""
    marks = {at + 1: float(each.mark_seconds) for at, each in enumerate(prompt.segments) if each.mark_seconds}
    if not top_level_mark:
        return marks
    return {len(prompt.segments): 3600.0 if b'"1h"' in top_level_mark else 300.0} | marks


def add_hints(body: Json, hints: Hints, *, in_blocks: bool = False) -> None:
    """`in_blocks` is for Anthropic's own API, which takes a breakpoint only on a block of content."""
    if hints.key:
        body["prompt_cache_key"] = hints.key
    if hints.skips_write:
        body["prompt_cache_options"] = {"mode": "explicit"}
    if hints.marks:
        _add_marks(body, hints.marks, in_blocks)
    if hints.for_an_hour:
        body.update(_lengthened(body))


def _add_marks(body: Json, marks: Iterable[Mark], in_blocks: bool) -> None:
    encoded = msgspec.json.encode(body["messages"])
    body["messages"] = messages = list[Any](_LIST.decode(encoded))
    runs = _runs([each.role for each in _ROLES.decode(encoded)])
    for mark in marks:
        if places := [at for at, run in enumerate(runs) if run == mark.run]:
            at = places[-1 if mark.offset is None else min(mark.offset, len(places) - 1)]
            messages[at] = _marked(_plain(messages[at]), in_blocks)
        elif mark.run == 0 and "system" in body:
            body["system"] = _marked({"content": _plain(body["system"])}, in_blocks)["content"]
        elif mark.run == _TOOLS_RUN and "tools" in body:
            *others, last = _LIST.decode(msgspec.json.encode(body["tools"]))
            body["tools"] = [*others, _plain(last) | _BREAKPOINT]


def _lengthened(fields: Json) -> Json:
    """With an hour at each five-minute breakpoint. None may be passed over, as a long one cannot follow a short one."""
    changed = {name: _lengthened_within(fields[name]) for name in _HOLD_BREAKPOINTS if name in fields}
    mark = _plain(fields.get("cache_control"))
    if isinstance(mark, dict) and mark.get("ttl") in (None, "5m"):
        changed["cache_control"] = mark | {"ttl": "1h"}
    return fields | changed


def _lengthened_within(value: object) -> object:
    document = msgspec.json.encode(value)
    if b'"cache_control"' not in document:
        return value
    if document.startswith(b"["):
        return [_lengthened_within(item) for item in _LIST.decode(document)]
    return _lengthened(_OBJECT.decode(document)) if document.startswith(b"{") else value


def _runs(roles: Sequence[str]) -> list[int]:
    runs, run = [], 0
    for role in roles:
        if run or role not in ("tools", "system", "developer"):
            is_assistants = run > 0 and run % 2 == 0
            run = max(run, 1) + ((role == "assistant") != is_assistants)
        runs.append(_TOOLS_RUN if role == "tools" else run)
    return runs


def _marked(message: Json, in_blocks: bool) -> Json:
    content = message.get("content")
    if not content or (isinstance(content, str) and not content.strip()):
        return message
    if not in_blocks and (isinstance(content, str) or message["role"] == "tool"):
        return message | _BREAKPOINT
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message if "thinking" in str(last.get("type")) else message | {"content": [*others, last | _BREAKPOINT]}


def _plain(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))
