"""Reshaping chat messages for templates that allow one system message, or demand alternating roles."""

from __future__ import annotations

from typing import Any

from gateway.dialects.body import Json


def folded(messages: list[Json]) -> list[Json]:
    """The same words in the same order, as one system message and then strict turns.

    A message only ever joins the one before it, so a longer conversation still extends a shorter one.
    """
    turns: list[Json] = []
    for message in messages:
        role, last = message["role"], turns[-1]["role"] if turns else None
        if role in ("system", "developer"):
            role = "system" if last in (None, "system") else "user"
        if role == "assistant" and last in (None, "system"):
            turns.append({"role": "user", "content": "."})
        if (role == last and role != "tool") or (role, last) == ("user", "tool"):
            turns[-1] = _joined(turns[-1], message)
        else:
            turns.append({**message, "role": role})
    return turns


def _joined(first: Json, second: Json) -> Json:
    contents = [content for content in (first.get("content"), second.get("content")) if content]
    joined = {**second, **first, "content": _concatenated(contents)}
    if first.get("tool_calls") or second.get("tool_calls"):
        joined["tool_calls"] = [*(first.get("tool_calls") or ()), *(second.get("tool_calls") or ())]
    return joined


def _concatenated(contents: list[Any]) -> Any:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    lists = ([{"type": "text", "text": content}] if isinstance(content, str) else content for content in contents)
    return [part for parts in lists for part in parts]
