"""How much of a budget to set aside for one call, so that calls in flight together cannot overspend it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from string import ascii_lowercase
from typing import Literal, NamedTuple

from msgspec import Struct

from routing.price import Price, Rates

AMPLE_OUTPUT_TOKENS = 16_384
"""Agents ask for far more room than they use. To let others in, that may be lowered, but not below this."""
FAIR_SHARE = 0.25
MOST_IMAGE_TOKENS, AMPLE_IMAGE_TOKENS = 12_000, 5000
TOOL_USE_TOKENS = 10_000
"""What one use of a hosted tool is allowed to add to the prompt."""
TOOLS_PREAMBLE_TOKENS = 1000
"""Providers add instructions of their own to a list of tools."""
AMPLE_UNSEEN_TOKENS = 250_000
"""Files and stored history can fill a whole context, which may cost more than a day's budget. A budget that can pay for
this much still admits such a call, alone."""


class Exposure(Struct, frozen=True):
    """What a request has, beside its text, that it may be billed for."""

    images: int = 0
    has_files: bool = False
    has_stored_prompt: bool = False
    """It refers to history or a prompt that the provider holds."""
    tool_uses: int = 0
    """The most that the provider's own tools will be used."""
    cache_hours: int = 0
    service_tier: str | None = None
    modes: tuple[str, ...] = ()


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
    least_prompt_usd: float
    """With less than this left for the prompt, the call is refused."""
    output_token_usd: float
    most_output_tokens: int
    least_output_tokens: int
    """With less room than this, the answer would be cut off and the money wasted."""


class Allowance(Struct, frozen=True):
    usd: float
    output_tokens: int


def reservation_for(
    price: Price, exposure: Exposure, text: TextTokens, context: int | None, most_output: int, least_output: int
) -> ReservationRequest:
    """The worst case is set aside. But it is far beyond what most calls cost, so an ample figure decides refusal."""
    most = text.most + exposure.images * MOST_IMAGE_TOKENS + exposure.tool_uses * TOOL_USE_TOKENS
    least = text.ample + exposure.images * AMPLE_IMAGE_TOKENS
    if exposure.has_files or exposure.has_stored_prompt:
        most, least = context or most + AMPLE_UNSEEN_TOKENS, max(least, AMPLE_UNSEEN_TOKENS)
    most, least = min(most, context or most), min(least, context or least)
    multiplier = prod([price.multipliers.get(mode, 1.0) for mode in exposure.modes]) / 1e6

    def rates(tokens: int) -> list[Rates]:
        """A cheaper service tier may not be granted."""
        return [price.rates(tokens), price.rates(tokens, exposure.service_tier)]

    def prompt_usd(tokens: int) -> float:
        rate = max(max(each.input, each.cache_write, each.write(exposure.cache_hours)) for each in rates(tokens))
        return tokens * rate * multiplier

    output_rate = max(each.output for each in rates(most)) + max(price.reasoning_surcharge, 0)
    most_usd = prompt_usd(most) + exposure.tool_uses * max(price.search_usd, default=0.0)
    return ReservationRequest(most_usd, prompt_usd(least), output_rate * multiplier, most_output, least_output)


def allow(wanted: ReservationRequest, left_usd: float, reserved_usd: float) -> Allowance | Literal["wait", "spent"]:
    """`left_usd` is what has not been spent yet, and `reserved_usd` the part of it that other calls have set aside."""
    token_usd, least = wanted.output_token_usd, min(wanted.least_output_tokens, wanted.most_output_tokens)
    if left_usd <= 0 or wanted.least_prompt_usd + least * token_usd > left_usd:
        return "spent"

    def tokens_for(usd: float) -> int:
        return int(min(usd / token_usd, wanted.most_output_tokens)) if token_usd else wanted.most_output_tokens

    free_usd = left_usd - reserved_usd
    ample = min(AMPLE_OUTPUT_TOKENS, wanted.most_output_tokens)
    tokens = max(tokens_for(free_usd * FAIR_SHARE), ample)
    if (usd := wanted.most_prompt_usd + tokens * token_usd) <= free_usd:
        return Allowance(usd, tokens)
    # Calls whose worst case does not fit go one at a time, each with all that is left.
    if reserved_usd > 0:
        return "wait"
    return Allowance(left_usd, max(tokens_for(left_usd - wanted.least_prompt_usd), least))
