"""`json`: the answer is in the format and schema that the request asked for."""

from __future__ import annotations

import msgspec

from gateway.checks.base import PASSED, Check, CheckContext, CheckResult, rejected
from gateway.checks.schemas import fits


class JsonForm(Check):
    name = "json"

    async def run(self, context: CheckContext) -> CheckResult:
        answer, expected = context.answer, context.expected
        if not expected.wants_json or answer.calls or answer.has_other_content:
            return PASSED
        try:
            value = msgspec.json.decode(answer.text)
        except (msgspec.DecodeError, RecursionError):
            return rejected("it is not JSON")
        schema = {"type": "object"} if expected.schema is None else expected.schema
        return PASSED if fits(value, schema) else rejected("it breaks the schema")
