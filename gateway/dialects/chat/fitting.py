"""Naming the options that will not reach the model, as litellm or a translation drops them on the way."""

from __future__ import annotations

from backends.interface import Capabilities
from gateway.dialects.body import Json
from gateway.dialects.quirks.draft import asks_something, decoded

_NOT_OPTIONS = frozenset({
    "model", "messages", "prompt", "stream", "stream_options", "n", "user", "safety_identifier", "store", "metadata",
    "service_tier", "cache_control", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
})  # fmt: skip


def lost_on_the_way(body: Json, capabilities: Capabilities) -> tuple[str, ...]:
    if (taken := capabilities.options) is None:
        return ()
    lost = [
        name for name in body if name not in taken and name not in _NOT_OPTIONS and asks_something(name, body[name])
    ]
    is_format_limited = "response_format" in taken and "json_object" not in taken
    if is_format_limited and decoded(body.get("response_format")) == {"type": "json_object"}:
        lost.append("json_object")
    return tuple(lost)
