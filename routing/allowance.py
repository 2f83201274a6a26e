"""How much of a budget to set aside for one call, so that calls in flight together cannot overspend it."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from routing.price import Rates

PROMPT_MARGIN = 1.15
"""The prompt's size is an estimate."""
AMPLE_OUTPUT_TOKENS = 16_384
"""Agents ask for far more room than they use. To let others in, that may be lowered, but not below this."""
FAIR_SHARE = 0.25


class ReservationRequest(Struct, frozen=True):
    rates: Rates
    prompt_tokens: int
    most_output_tokens: int
    least_output_tokens: int
    """With less room than this, the answer would be cut off and the money wasted."""


class Allowance(Struct, frozen=True):
    usd: float
    output_tokens: int


def allow(wanted: ReservationRequest, left_usd: float, reserved_usd: float) -> Allowance | Literal["wait", "spent"]:
    """`left_usd` is what has not been spent yet, and `reserved_usd` the part of it that other calls have set aside."""
    rates = wanted.rates
    token_usd = rates.output / 1e6
    likely_prompt_usd = wanted.prompt_tokens * rates.input / 1e6
    worst_prompt_usd = wanted.prompt_tokens * PROMPT_MARGIN * max(rates.input, rates.cache_write) / 1e6
    least = min(wanted.least_output_tokens, wanted.most_output_tokens)
    if left_usd <= 0 or likely_prompt_usd + least * token_usd > left_usd:
        return "spent"

    def tokens_for(usd: float) -> int:
        affordable = (usd - worst_prompt_usd) / token_usd if token_usd else wanted.most_output_tokens
        return int(min(affordable, wanted.most_output_tokens))

    free_usd = left_usd - reserved_usd
    tokens = max(tokens_for(free_usd * FAIR_SHARE), min(AMPLE_OUTPUT_TOKENS, wanted.most_output_tokens))
    if (usd := worst_prompt_usd + tokens * token_usd) <= free_usd:
        return Allowance(usd, tokens)
    # Near the end of a budget calls go one at a time, each with all that is left.
    return "wait" if reserved_usd > 0 else Allowance(left_usd, max(tokens_for(left_usd), least))
