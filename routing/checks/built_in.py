"""The built-in checks. Each returns what is wrong, in words that quote nothing of the answer, or None."""

from __future__ import annotations

import re
from collections.abc import Callable

import msgspec

from routing.checks.answer import Answer, Asked
from routing.checks.schemas import fits
from routing.config import BuiltIn

LOOP_CHARS = 600
LOOP_REPEATS = 8
"""An answer loops if it ends in at least that much text, made of one passage repeated at least this often."""
LONGEST_PASSAGE_CHARS = 2000

_CALL_MARKUP = re.compile(
    r"<\|?tool_calls?\|?>|\[TOOL_CALLS\]|<\|python_tag\|>|<function(?:=| name=)|<invoke name=|<\uff5ctool"
)
_BARE_CALL = re.compile(r'\s*(?:```(?:json)?\s*)?\[?\s*\{\s*"(?:name|arguments|function|type)"')
_NAMED = re.compile(r'"(?:name|function)"\s*:\s*"([^"]*)"')
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


def complete(answer: Answer, asked: Asked) -> str | None:
    text = answer.text.strip()
    if not (text or answer.calls or answer.has_other_content or asked.may_be_empty):
        return "it is empty"
    if len(text) < LOOP_CHARS:
        return None
    end = text[-LONGEST_PASSAGE_CHARS * LOOP_REPEATS :]
    probe = end[-64:]
    earlier = end.rfind(probe, 0, len(end) - 1)
    period = len(end) - len(probe) - earlier
    span = max(LOOP_CHARS, period * LOOP_REPEATS)
    return "it loops" if earlier >= 0 and span <= len(end) and end[-span:-period] == end[period - span :] else None


def json(answer: Answer, asked: Asked) -> str | None:
    if not asked.wants_json or answer.calls or answer.has_other_content:
        return None
    try:
        value = msgspec.json.decode(answer.text)
    except (msgspec.DecodeError, RecursionError):
        return "it is not JSON"
    return None if fits(value, {"type": "object"} if asked.schema is None else asked.schema) else "it breaks the schema"


def tool_calls(answer: Answer, asked: Asked) -> str | None:
    if not answer.calls:
        if asked.tool_choice == "required" and not answer.has_other_content:
            return "it calls no tool, though one was required"
        return (
            "it has a tool call as text"
            if asked.tools and not asked.wants_json and _leaks(answer.text, asked)
            else None
        )
    if asked.tool_choice == "none":
        return "it calls a tool, though none was allowed"
    for call in answer.calls:
        if call.name not in asked.tools:
            return "it calls a tool that was not offered"
        if asked.forced_tool not in (None, call.name):
            return "it calls another tool than the one required"
        try:
            arguments = msgspec.json.decode(call.arguments.strip() or "{}", type=dict)
        except (msgspec.DecodeError, RecursionError):
            return "a call's arguments are not a JSON object"
        if not fits(arguments, asked.tools[call.name]):
            return "a call's arguments break the tool's schema"
    return None


def _leaks(text: str, asked: Asked) -> bool:
    """Markup inside code is an explanation, and so is any that names none of the tools."""
    if _BARE_CALL.match(text) and re.search('"(?:arguments|parameters)"', text):
        return not asked.tools.keys().isdisjoint(_NAMED.findall(text))
    prose = _CODE.sub("", text)
    markup = _CALL_MARKUP.search(prose)
    return markup is not None and any(name in prose[markup.end() :] for name in asked.tools)


BUILT_IN: dict[BuiltIn, Callable[[Answer, Asked], str | None]] = {
    "complete": complete,
    "json": json,
    "tool_calls": tool_calls,
}
