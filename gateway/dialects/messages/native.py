"""Requests for Anthropic's own API: the client's bytes, but for what Anthropic would refuse."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Raw

from gateway.dialects import body as bodies
from gateway.dialects.base import ParsedRequest, Target
from gateway.dialects.exposure import limited_tools
from gateway.dialects.hints import add_hints
from gateway.dialects.messages.history import mended
from gateway.dialects.messages.prompt import message_segments
from gateway.dialects.messages.request import MESSAGE, OPTIONS, blocks
from gateway.dialects.quirks.draft import Draft
from gateway.dialects.quirks.thinking import LEAST_BUDGET_TOKENS, stop_thinking
from gateway.dialects.workarounds import fit
from gateway.failures import Failure

_HEADERS = (b"anthropic-version", b"anthropic-beta")


def headers(target: Target) -> dict[str, str]:
    given = target.client_headers
    chosen = {name.decode(): given[name].decode("latin-1") for name in _HEADERS if name in given}
    for name, value in chosen.items():
        if not (value.isascii() and value.isprintable()):
            raise Failure("invalid_request", f"The header {name} must be printable ASCII.")
    return chosen


def outgoing(parsed: ParsedRequest, target: Target) -> tuple[bytes, tuple[str, ...]]:
    """The body, and the names of what was left out of it."""
    body: dict[str, Any] = dict(parsed.fields)
    drop_thinking = "drop_thinking" in target.workarounds
    if target.capabilities.model:
        body["model"] = target.capabilities.model
    to_mend = [each.needs_mending or (drop_thinking and each.has_thinking) for each in message_segments(parsed.prompt)]
    if any(to_mend):
        messages = zip(bodies.items(parsed.fields, "messages"), to_mend, strict=True)
        body["messages"] = list(filter(None, (mended(raw, drop_thinking) if edit else raw for raw, edit in messages)))
    if target.max_tokens is not None:
        body["max_tokens"] = target.max_tokens
    draft = Draft("messages", body, target.capabilities)
    if drop_thinking and any(each.has_thinking for each in message_segments(parsed.prompt)):
        draft.left_out.append("thinking_blocks")
    if drop_thinking or target.max_tokens is not None:
        _fit_thinking(draft, parsed, target)
    if target.max_tool_uses and parsed.prompt.has_tools:
        body["tools"] = limited_tools(parsed.fields)
    add_hints(body, target.hints, in_blocks=True)
    left_out = (*draft.left_out, *fit("messages", body, target.capabilities, target.workarounds))
    return msgspec.json.encode(body), left_out


def _fit_thinking(draft: Draft, parsed: ParsedRequest, target: Target) -> None:
    """A budget must be below the limit, and wants the open turn to have thought."""
    thinking, limit = bodies.options(parsed.fields, OPTIONS).thinking, target.max_tokens
    if thinking is None or thinking.budget_tokens is None:
        return
    lacks_thought = "drop_thinking" in target.workarounds and _is_mid_turn(bodies.items(parsed.fields, "messages"))
    if lacks_thought or (limit is not None and limit <= LEAST_BUDGET_TOKENS):
        stop_thinking(draft)
    elif limit is not None and limit <= thinking.budget_tokens:
        budget = max(limit // 2, LEAST_BUDGET_TOKENS)  # the answer needs room too
        draft.body["thinking"] = draft.object("thinking") | {"budget_tokens": budget}


def _is_mid_turn(messages: list[Raw]) -> bool:
    last = next((each for each in map(MESSAGE.decode, reversed(messages)) if each.role != "system"), None)
    return last is not None and (
        last.role == "assistant" or any(block.type == "tool_result" for block in blocks(last.content))
    )
