"""Asking a provider how many tokens a prompt has. Anthropic and OpenAI tell for free."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from backends.interface import Capabilities, Endpoint
from gateway.dialects.base import ParsedRequest, Target, UpstreamRequest
from gateway.dialects.body import edited
from gateway.dialects.reader import PlainReader
from routing.price import Usage

_COUNTING: dict[Endpoint, Endpoint] = {"messages": "messages/count_tokens", "responses": "responses/input_tokens"}
_COUNTED_FIELDS = frozenset({
    "model", "tools", "tool_choice",
    "messages", "system", "thinking", "cache_control", "context_management", "mcp_servers", "output_config", "speed",
    "input", "instructions", "conversation", "previous_response_id", "parallel_tool_calls", "reasoning", "text",
    "truncation",
})  # fmt: skip
"""The others say how to answer, and are refused."""


class TokenCount(msgspec.Struct):
    input_tokens: int


class _CountReader(PlainReader):
    def _whole(self, body: bytes) -> bytes:
        self.usage = Usage(msgspec.json.decode(body, type=TokenCount).input_tokens)
        return body


def can_count(parsed: ParsedRequest, capabilities: Capabilities) -> bool:
    """A prompt that OpenAI keeps as a template cannot be counted."""
    return _COUNTING.get(parsed.dialect.endpoint) in capabilities.native and "prompt" not in parsed.fields


def count_request(parsed: ParsedRequest, target: Target) -> UpstreamRequest:
    for_an_answer = parsed.dialect.request_for(parsed, target)
    others = {*parsed.fields, "max_tokens", "max_output_tokens"} - _COUNTED_FIELDS
    body = edited(for_an_answer.body, **dict.fromkeys(others))
    return replace(for_an_answer, endpoint=_COUNTING[parsed.dialect.endpoint], body=body, reader=_CountReader())
