"""`tool_calls`: the answer's calls are ones that the request offered, in the form that it prescribed."""

from __future__ import annotations

from gateway.checks.answer import Answer, ExpectedForm
from gateway.checks.base import PASSED, Check, CheckContext, CheckResult, rejected, undecided
from gateway.checks.schemas import Fit, fit_of
from gateway.checks.searches import has_call_as_text, has_signs_of_a_call

_RESULTS: dict[Fit, CheckResult] = {
    "fits": PASSED,
    "malformed": rejected("a call's arguments are not a JSON object"),
    "breaks": rejected("a call's arguments break the tool's schema"),
    "unknown": undecided(),
}


class ToolCalls(Check):
    name = "tool_calls"
    judges_tool_calls = True

    async def run(self, context: CheckContext) -> CheckResult:
        answer, expected = context.answer, await context.expected()
        if fault := _fault_in_choice(answer, expected):
            return rejected(fault)
        if answer.calls:
            documents = [(call.arguments.strip() or "{}", expected.tools[call.name] or b"{}") for call in answer.calls]
            return _RESULTS[await context.run_in_worker(fit_of, documents, dict)]
        may_hide_a_call = expected.tools and not expected.wants_json and has_signs_of_a_call(answer.text)
        if may_hide_a_call and await context.run_in_worker(has_call_as_text, answer.text, set(expected.tools)):
            return rejected("it has a tool call as text")
        return PASSED


def _fault_in_choice(answer: Answer, expected: ExpectedForm) -> str | None:
    if not answer.calls and expected.tool_choice == "required" and not answer.has_other_content:
        return "it calls no tool, though one was required"
    if answer.calls and expected.tool_choice == "none":
        return "it calls a tool, though none was allowed"
    for call in answer.calls:
        if call.name not in expected.tools:
            return "it calls a tool that was not offered"
        if expected.forced_tool not in (None, call.name):
            return "it calls another tool than the one required"
    return None
