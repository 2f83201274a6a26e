"""How much of a budget to set aside for one call, so that calls in flight together cannot overspend it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from math import prod
from string import ascii_lowercase
from typing import Literal, NamedTuple

from msgspec import Struct

from routing.price import Price, Rates

AMPLE_OUTPUT_TOKENS = 16_384
"""Agents ask for far more room than they use. To let others in, that may be lowered, but not below this."""
FAIR_SHARE = 0.25
"""Of what is free in a budget. An answer that could take more has its limit lowered."""
MOST_IMAGE_TOKENS, AMPLE_IMAGE_TOKENS = 12_000, 5000
TOOL_USE_TOKENS = 10_000
"""What one use of a hosted tool is allowed to add to the prompt."""
TOOLS_PREAMBLE_TOKENS = 1000
"""Providers add instructions of their own to a list of tools."""
UNKNOWN_CONTEXT_TOKENS = 1_000_000
"""Files and stored history can fill a whole context."""
AMPLE_UNSEEN_TOKENS = 250_000
TIGHT_SHARE = 0.1
"""Of what is free in a budget. A call that could take more has its uses of the provider's tools capped."""


class Exposure(Struct, frozen=True):
    """What a request has, beside its text, that it may be billed for."""

    images: int = 0
    has_files: bool = False
    has_stored_prompt: bool = False
    """It refers to history or a prompt that the provider holds."""
    tool_uses: int = 0
    """The most that the provider's own tools will be used."""
    rereads_prompt: bool = False
    """After each of those uses the model runs again, and is billed for all that it has read so far."""
    cache_hours: int = 0
    service_tier: str | None = None
    modes: tuple[str, ...] = ()
    extra_output_tokens: int = 0
    """Billed as output beyond the answer's limit: a prediction that goes unused, or a compaction's summary."""
    other_models: tuple[str, ...] = ()
    """Those that the provider may call on as well, such as an advisor."""


class TextTokens(NamedTuple):
    most: int
    """No tokenizer makes more than one token of a byte."""
    ample: int
    """Well above the count of any ordinary text, be it prose, code, digits or base64."""


def text_tokens(texts: Sequence[bytes], known_tokens: int) -> TextTokens:
    """`known_tokens` is what the prompt has besides these texts."""
    text = b"".join(texts)
    dense, spaces = len(text.translate(None, f"{ascii_lowercase} ".encode())), text.count(b" ")
    letters = len(text) - dense - spaces
    # Letters come in words, and a space joins the word after it, but not a digit or a sign.
    return TextTokens(known_tokens + len(text), known_tokens + letters // 3 + dense + min(spaces, dense))


class ReservationRequest(Struct, frozen=True):
    most_prompt_usd: float
    ample_prompt_usd: float
    """What is counted for the prompt if the call is left before the provider has told its size."""
    output_token_usd: float
    most_output_tokens: int
    least_output_tokens: int
    """With less room than this, the answer would be cut off and the money wasted."""
    fees_usd: float = 0.0
    """The part of `most_prompt_usd` that is for uses of the provider's own tools."""


class Allowance(Struct, frozen=True):
    usd: float
    output_tokens: int
    is_tight: bool = False
    """It is so large a share of what is free that the provider's tools must be held to the uses that it covers."""


def reservation_for(
    price: Price, exposure: Exposure, text: TextTokens, context: int | None, most_output: int, least_output: int
) -> ReservationRequest:
    most, ample = text.most + exposure.images * MOST_IMAGE_TOKENS, text.ample + exposure.images * AMPLE_IMAGE_TOKENS
    if exposure.has_files or exposure.has_stored_prompt:
        most, ample = context or UNKNOWN_CONTEXT_TOKENS, max(ample, AMPLE_UNSEEN_TOKENS)
    uses = range(exposure.tool_uses + 1) if exposure.rereads_prompt else [exposure.tool_uses]
    prompts = [min(most + used * TOOL_USE_TOKENS, context or sys.maxsize) for used in uses]
    multiplier = prod([price.multipliers.get(mode, 1.0) for mode in exposure.modes]) / 1e6

    def rates(tokens: int) -> list[Rates]:
        """A cheaper service tier may not be granted."""
        return [price.rates(tokens), price.rates(tokens, exposure.service_tier)]

    def prompt_usd(tokens: int) -> float:
        rate = max(max(each.input, each.cache_write, each.write(exposure.cache_hours)) for each in rates(tokens))
        return tokens * rate * multiplier

    output_rate = max(each.output for each in rates(prompts[-1])) + max(price.reasoning_surcharge, 0)
    token_usd, fees_usd = output_rate * multiplier, exposure.tool_uses * max(price.search_usd, default=0.0)
    most_usd = sum(map(prompt_usd, prompts)) + fees_usd + exposure.extra_output_tokens * token_usd
    ample_usd = prompt_usd(min(ample, context or ample))
    return ReservationRequest(most_usd, ample_usd, token_usd, most_output, least_output, fees_usd)


def is_worth_counting(wanted: ReservationRequest, left_usd: float) -> bool:
    """Whether it is the prompt's worst case that would have the call refused, or its answer cut short."""
    answer_usd = min(AMPLE_OUTPUT_TOKENS, wanted.most_output_tokens) * wanted.output_token_usd
    return wanted.most_prompt_usd > max(left_usd - answer_usd, left_usd * FAIR_SHARE)


def allow(wanted: ReservationRequest, left_usd: float, reserved_usd: float) -> Allowance | Literal["wait", "spent"]:
    """`left_usd` is what has not been spent yet, and `reserved_usd` the part of it that other calls have set aside."""
    token_usd, least = wanted.output_token_usd, min(wanted.least_output_tokens, wanted.most_output_tokens)
    if left_usd <= 0 or wanted.most_prompt_usd + least * token_usd > left_usd:
        return "spent"

    def tokens_for(usd: float) -> int:
        return int(min(usd / token_usd, wanted.most_output_tokens)) if token_usd else wanted.most_output_tokens

    free_usd = left_usd - reserved_usd
    ample = min(AMPLE_OUTPUT_TOKENS, wanted.most_output_tokens)
    tokens = max(tokens_for(free_usd * FAIR_SHARE), ample)
    if (usd := wanted.most_prompt_usd + tokens * token_usd) <= free_usd:
        return Allowance(usd, tokens, is_tight=usd > free_usd * TIGHT_SHARE)
    # Calls that cannot have that much room go one at a time, each with all that is left.
    if reserved_usd > 0:
        return "wait"
    return Allowance(left_usd, max(tokens_for(left_usd - wanted.most_prompt_usd), least), is_tight=True)
