"""`tool_calls`: the answer's calls are ones that the request offered, in the form that it prescribed."""

from __future__ import annotations

import re

import msgspec

from gateway.checks.answer import Answer, ExpectedForm
from gateway.checks.base import PASSED, Check, CheckContext, CheckResult, rejected
from gateway.checks.schemas import fits

_CALL_MARKUP = re.compile(
    r"<\|?tool_calls?\|?>|\[TOOL_CALLS\]|<\|python_tag\|>|<function(?:=| name=)|<invoke name=|<\uff5ctool"
)
_BARE_CALL = re.compile(r'\s*(?:```(?:json)?\s*)?\[?\s*\{\s*"(?:name|arguments|function|type)"')
_NAMED = re.compile(r'"(?:name|function)"\s*:\s*"([^"]*)"')
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


class ToolCalls(Check):
    name = "tool_calls"
    judges_tool_calls = True

    async def run(self, context: CheckContext) -> CheckResult:
        fault = fault_in_calls(context.answer, context.expected)
        return rejected(fault) if fault else PASSED


def fault_in_calls(answer: Answer, expected: ExpectedForm) -> str | None:
    if not answer.calls:
        if expected.tool_choice == "required" and not answer.has_other_content:
            return "it calls no tool, though one was required"
        return (
            "it has a tool call as text"
            if expected.tools and not expected.wants_json and _has_call_as_text(answer.text, expected)
            else None
        )
    if expected.tool_choice == "none":
        return "it calls a tool, though none was allowed"
    for call in answer.calls:
        if call.name not in expected.tools:
            return "it calls a tool that was not offered"
        if expected.forced_tool not in (None, call.name):
            return "it calls another tool than the one required"
        try:
            arguments = msgspec.json.decode(call.arguments.strip() or "{}", type=dict)
        except (msgspec.DecodeError, RecursionError):
            return "a call's arguments are not a JSON object"
        if not fits(arguments, expected.tools[call.name]):
            return "a call's arguments break the tool's schema"
    return None


def _has_call_as_text(text: str, expected: ExpectedForm) -> bool:
    """Markup inside code is an explanation, and so is any that names none of the tools."""
    if _BARE_CALL.match(text) and re.search('"(?:arguments|parameters)"', text):
        return not expected.tools.keys().isdisjoint(_NAMED.findall(text))
    prose = _CODE.sub("", text)
    markup = _CALL_MARKUP.search(prose)
    return markup is not None and any(name in prose[markup.end() :] for name in expected.tools)
