"""The cheapest request that renews a cache entry: the same prompt again, with no answer."""

from __future__ import annotations

from gateway.dialects import body as bodies
from gateway.dialects.base import UpstreamRequest
from gateway.dialects.chat.answer import ChatReader
from gateway.dialects.messages.native_answer import MessagesReader

_NEED_OUTPUT = {"thinking", "output_config", "output_format", "tool_choice"}


def can_refresh(sent: UpstreamRequest) -> bool:
    """Not where a thinking budget forbids so short an answer: taking the budget off would itself lose the cache."""
    if b'"budget_tokens"' not in sent.body and b'"reasoning_effort"' not in sent.body:  # quicker than parsing it
        return True
    fields = bodies.split(sent.body, "messages")
    return b"budget_tokens" not in bytes(fields.get("thinking", b"")) and "reasoning_effort" not in fields


def refresh_of(sent: UpstreamRequest) -> UpstreamRequest:
    fields, is_native = bodies.split(sent.body, "messages"), sent.endpoint == "messages"
    limit = 0 if is_native and not fields.keys() & _NEED_OUTPUT else 1
    body = bodies.edited(sent.body, stream=None, stream_options=None, max_completion_tokens=None, max_tokens=limit)
    return UpstreamRequest(
        sent.endpoint, body, MessagesReader() if is_native else ChatReader(wants_usage=True), sent.headers
    )
