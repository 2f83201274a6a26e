"""`json`: the answer is in the format and schema that the request asked for."""

from __future__ import annotations

from gateway.checks.base import PASSED, Check, CheckContext, CheckResult, rejected, undecided
from gateway.checks.schemas import Fit, fit_of

_RESULTS: dict[Fit, CheckResult] = {
    "fits": PASSED,
    "malformed": rejected("it is not JSON"),
    "breaks": rejected("it breaks the schema"),
    "unknown": undecided(),
}


class JsonForm(Check):
    name = "json"

    async def run(self, context: CheckContext) -> CheckResult:
        answer, expected = context.answer, await context.expected()
        if not expected.wants_json or answer.calls or answer.has_other_content:
            return PASSED
        schema = expected.schema or b'{"type": "object"}'
        return _RESULTS[await context.run_in_worker(fit_of, [(answer.text, schema)])]
