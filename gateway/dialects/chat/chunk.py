"""The parts of a chat answer that Stoker reads."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from gateway.dialects.openai import Count

NO_INDEX = -1
"""Only before mending."""


class Function(Struct, gc=False):
    name: str | UnsetType = UNSET
    arguments: Any = None


class ToolCallDelta(Struct, gc=False):
    index: int = NO_INDEX
    id: str | UnsetType = UNSET
    type: str = "function"
    function: Function | None = None
    extra_content: Any = None


class Delta(Struct, gc=False):
    """A piece of a message, or the whole of one."""

    role: str | None = None
    content: Any = None
    reasoning_content: str | None = None
    reasoning: Any = None
    refusal: str | None = None
    tool_calls: list[ToolCallDelta] | None = None
    thinking_blocks: list[dict[str, Any]] | None = None
    """Anthropic's signed thinking, as litellm hands it on. In a stream, fragments."""
    reasoning_details: Any = None
    extra_content: Any = None
    audio: Any = None
    function_call: Any = None


class Choice(Struct, gc=False):
    index: int = NO_INDEX
    delta: Delta | None = None
    message: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class Timings(Struct, gc=False):
    """llama.cpp's own measurements."""

    prompt_ms: float | None = None
    predicted_n: Any = None
    draft_n: Count | None = None
    draft_n_accepted: Count | None = None


class SGLangExtras(Struct, gc=False):
    cached_tokens_details: dict[str, Count | str | None] | None = None


class Chunk(Struct, gc=False):
    """An event of a stream, or a whole answer."""

    id: str | None = None
    object: str | None = None
    created: int | None = None
    model: str | None = None
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    usage_so_far: dict[str, Any] | None = None
    """Claude's opening counts, from Stoker's own translations, in case the stream breaks off. No client is sent it."""
    service_tier: Any = None
    error: Any = None
    timings: Timings | None = None
    sglext: SGLangExtras | None = None
    metadata: dict[str, Any] | None = None


CHUNK = msgspec.json.Decoder(Chunk)


def as_text(arguments: Any) -> str:
    """Some engines send a call's arguments as an object."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else msgspec.json.encode(arguments).decode()
