"""Searches of an answer's text, which can take long on a large one. Most of them run in a worker."""

from __future__ import annotations

import re

_CALL_MARKUP = re.compile(
    r"<\|?tool_calls?\|?>|\[TOOL_CALLS\]|<\|python_tag\|>|<function(?:=| name=)|<invoke name=|<\uff5ctool"
)
_BARE_CALL = re.compile(r'\s*+(?:```(?:json)?\s*+)?\[?\s*\{\s*"(?:name|arguments|function|type)"')
_NAMED = re.compile(r'"(?:name|function)"\s*:\s*"([^"]*)"')
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


def matches(pattern: str, text: str) -> bool:
    import regex  # few users need it

    return regex.search(pattern, text) is not None


def has_signs_of_a_call(text: str) -> bool:
    """Quick enough for the event loop, so that ordinary prose needs no worker."""
    return bool(_BARE_CALL.match(text) or _CALL_MARKUP.search(text))


def has_call_as_text(text: str, tool_names: set[str]) -> bool:
    """Markup inside code is an explanation, and so is any that names none of the tools."""
    if _BARE_CALL.match(text) and re.search('"(?:arguments|parameters)"', text):
        return not tool_names.isdisjoint(_NAMED.findall(text))
    _, *after_markup = _CALL_MARKUP.split(_CODE.sub("", text), maxsplit=1)
    return any(name in rest for rest in after_markup for name in tool_names)
