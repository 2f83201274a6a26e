"""`regex: PATTERN`: the answer's text contains a match."""

from __future__ import annotations

import re

from pydantic import field_validator

from gateway.checks.base import PASSED, SKIPPED, Check, CheckContext, CheckResult, CheckSettings, rejected
from gateway.checks.searches import matches


class RegexSettings(CheckSettings):
    regex: str | None = None
    """The answer's text must contain a match."""

    @field_validator("regex")
    @classmethod
    def _check_the_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"this is not a valid pattern: {error}") from None
        return pattern


class Regex(Check):
    name = "regex"
    settings_type = RegexSettings
    settings: RegexSettings
    role = "verdict"

    async def run(self, context: CheckContext) -> CheckResult:
        if context.answer.calls:
            return SKIPPED
        is_match = await context.run_in_worker(matches, self.settings.regex or "", context.answer.text)
        return PASSED if is_match else rejected("it does not match")
