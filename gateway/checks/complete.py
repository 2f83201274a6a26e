"""`complete`: the answer is not empty, and does not end in a loop."""

from __future__ import annotations

from gateway.checks.base import PASSED, Check, CheckContext, CheckResult, rejected

LOOP_CHARS = 600
LOOP_REPEATS = 8
"""An answer loops if it ends in at least that much text, made of one passage repeated at least this often."""
LONGEST_PASSAGE_CHARS = 2000


class Complete(Check):
    name = "complete"

    async def run(self, context: CheckContext) -> CheckResult:
        answer, text = context.answer, context.answer.text.strip()
        if not (text or answer.calls or answer.has_other_content or (await context.expected()).may_be_empty):
            return rejected("it is empty")
        return rejected("it loops") if ends_in_a_loop(text) else PASSED


def ends_in_a_loop(text: str) -> bool:
    """The passage's length is the distance back to where the last few words stood before."""
    if len(text) < LOOP_CHARS:
        return False
    end = text[-LONGEST_PASSAGE_CHARS * LOOP_REPEATS :]
    last_words = end[-64:]
    earlier = end.rfind(last_words, 0, len(end) - 1)
    period = len(end) - len(last_words) - earlier
    span = max(LOOP_CHARS, period * LOOP_REPEATS)
    return earlier >= 0 and span <= len(end) and end[-span:-period] == end[period - span :]
