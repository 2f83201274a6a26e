"""Making a chat request acceptable to Claude, at Anthropic or behind litellm, whichever models wrote its history.

A message is mended by what stands before it alone, so a longer conversation still extends a shorter one.
"""

from __future__ import annotations

import re

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from backends.cloud.litellm_requests import Json, UnsendableRequest

CHAT_OPTIONS = frozenset({
    "max_tokens", "max_completion_tokens", "temperature", "top_p", "stop", "tools", "tool_choice",
    "parallel_tool_calls", "response_format", "reasoning_effort", "thinking",
})  # fmt: skip
"""Those that have a form in Anthropic's own API."""
LEAST_BUDGET_TOKENS = 1024
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_TOOL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_LIMITS = ("max_completion_tokens", "max_tokens")


class Past(Struct, frozen=True):
    """All that later messages depend on, of those that have been mended."""

    messages: int = 0
    last_role: str = ""
    call_ids: frozenset[str] = frozenset()
    latest_ids: dict[str, str] = {}
    """What each id that the client gave stands for now."""
    opened_with_thought: bool | None = None
    """Of the assistant's turn that is still open. None if none is."""


def mended_history(messages: list[Json], past: Past) -> tuple[list[Json], Past]:
    taken, latest_ids = set(past.call_ids), dict(past.latest_ids)
    role, opened_with_thought = past.last_role, past.opened_with_thought
    mended = []
    for position, given in enumerate(messages, past.messages):
        _check_parts(given)
        message = dict(given)
        if thoughts := _signed(message.pop("thinking_blocks", None) or []):
            message["thinking_blocks"] = thoughts
        for number, call in enumerate(message.pop("tool_calls", None) or ()):
            call_id = call["id"]
            if call_id in taken or not _TOOL_ID.fullmatch(call_id):
                call_id = f"call_{xxh3_64_hexdigest(f'{position} {number} {call_id}'.encode())}"
            taken.add(call_id)
            latest_ids[call["id"]] = call_id
            function = call["function"] | {"arguments": _as_object(call["function"].get("arguments") or "{}")}
            message.setdefault("tool_calls", []).append(call | {"id": call_id, "function": function})
        if given.get("tool_call_id") in latest_ids:
            message["tool_call_id"] = latest_ids[given["tool_call_id"]]
        mended.append(message)
        role_before, role = role, given["role"]
        if role == "user" and role_before != "tool":  # words straight after results join them, and end no turn
            opened_with_thought = None
        elif role == "assistant" and opened_with_thought is None:
            opened_with_thought = _has_thought(message)
    return mended, Past(past.messages + len(messages), role, frozenset(taken), latest_ids, opened_with_thought)


def with_fitted_thinking(options: Json, budget_tokens: int, history: Past) -> Json:
    """A budget must be below the limit, and wants the open turn to have begun with Claude's own thinking."""
    limit = next((options[name] for name in _LIMITS if name in options), None)
    others = {name: value for name, value in options.items() if name not in ("thinking", "reasoning_effort")}
    if history.opened_with_thought is False or (limit is not None and limit <= LEAST_BUDGET_TOKENS):
        return others
    if limit is not None and limit <= budget_tokens:  # the answer needs room too
        return others | {"thinking": {"type": "enabled", "budget_tokens": max(limit // 2, LEAST_BUDGET_TOKENS)}}
    return options


def _has_thought(message: Json) -> bool:
    parts = content if isinstance(content := message.get("content"), list) else ()
    return "thinking_blocks" in message or any("thinking" in part["type"] for part in parts)


def _check_parts(message: Json) -> None:
    """Claude has no form for these."""
    for part in message["content"] if isinstance(message.get("content"), list) else ():
        if part["type"] == "input_audio" or (message["role"] in ("system", "developer") and part["type"] != "text"):
            raise UnsendableRequest(f"Claude takes no `{part['type']}` in a {message['role']} message")


def _signed(fragments: list[Json]) -> list[Json]:
    """Clients bring a stream's fragments back as they came. A block ends with its signature."""
    blocks: list[Json] = []
    begun: Json = {}
    for fragment in fragments:
        if fragment.get("data"):
            blocks.append(fragment)
            continue
        begun = begun | fragment | {"thinking": begun.get("thinking", "") + (fragment.get("thinking") or "")}
        if begun.get("signature"):
            blocks.append(begun)
            begun = {}
    return blocks


def _as_object(arguments: str) -> str:
    try:
        _OBJECT.decode(arguments)
    except (msgspec.DecodeError, RecursionError):
        return msgspec.json.encode({"invalid_arguments": arguments}).decode()
    return arguments
