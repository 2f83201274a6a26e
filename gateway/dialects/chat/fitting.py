"""Fitting a chat body to a backend that has refused it, and naming the options that will not reach the model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from gateway.dialects.base import Target
from gateway.dialects.body import Fields, Json
from gateway.dialects.chat.roles import folded
from gateway.failures import Workaround

OPENAI_ID_CHARS = 40
_THINKING_SETTINGS = ("reasoning_effort", "reasoning", "thinking", "enable_thinking", "chat_template_kwargs")
_THOUGHTS = ("reasoning_content", "reasoning", "thinking_blocks")
_NOT_OPTIONS = frozenset({
    "model", "messages", "prompt", "stream", "stream_options", "n", "user", "safety_identifier", "store", "metadata",
    "service_tier", "cache_control", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
})  # fmt: skip
_DEFAULTS = {"frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "parallel_tool_calls": True}


def apply_workarounds(body: Json, workarounds: frozenset[Workaround]) -> None:
    if "drop_thinking" in workarounds:
        for name in _THINKING_SETTINGS:
            body.pop(name, None)
    for workaround, edit in _MESSAGE_EDITS.items():
        if workaround in workarounds and "messages" in body:
            body["messages"] = edit(_decoded(body["messages"]))


def left_out(fields: Fields | Json, target: Target) -> tuple[str, ...]:
    taken, drops_thinking = target.capabilities.options, "drop_thinking" in target.workarounds
    if taken is None and not drops_thinking:
        return ()
    lost = [
        name
        for name in fields
        if (drops_thinking and name in _THINKING_SETTINGS)
        or (taken is not None and name not in taken and name not in _NOT_OPTIONS)
    ]
    lost = [name for name in lost if _decoded(fields[name]) not in (None, _DEFAULTS.get(name))]
    is_format_limited = taken is not None and "response_format" in taken and "json_object" not in taken
    if is_format_limited and _decoded(fields.get("response_format")) == {"type": "json_object"}:
        lost.append("json_object")
    return tuple(lost)


def _without_thoughts(messages: list[Json]) -> list[Json]:
    return [{name: value for name, value in message.items() if name not in _THOUGHTS} for message in messages]


def _with_short_ids(messages: list[Json]) -> list[Json]:
    for message in messages:
        for holder, name in [(message, "tool_call_id"), *((call, "id") for call in message.get("tool_calls") or ())]:
            if isinstance(given := holder.get(name), str) and len(given) > OPENAI_ID_CHARS:
                holder[name] = f"call_{xxh3_64_hexdigest(given.encode())}"
    return messages


def _decoded(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


_MESSAGE_EDITS: dict[Workaround, Callable[[list[Json]], list[Json]]] = {
    "drop_thinking": _without_thoughts,
    "shorten_ids": _with_short_ids,
    "fold_roles": folded,
}
