"""What a provider charges for one call: its tokens, and all else that it reports."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from msgspec import Struct

from routing.price import OFF_PEAK, Price, Usage


class Step(Struct, frozen=True):
    """One run of a model within a call, such as a compaction or an advisor's turn."""

    usage: Usage
    model: str | None = None
    """If it names one."""
    is_answer: bool = False
    """Its tokens are among the call's own counts. The others' come on top."""


class Extras(Struct, frozen=True):
    """What changes a call's bill, beside its token counts."""

    service_tier: str | None = None
    """None for the ordinary one."""
    modes: tuple[str, ...] = ()
    """Each multiplies the price of tokens: `fast`, or a region."""
    searches: int = 0
    reasoning_tokens: int = 0
    steps: tuple[Step, ...] = ()
    unknown: tuple[str, ...] = ()
    """Things that were used and may be charged for, whose prices Stoker has no way to know."""
    cost_usd: float | None = None
    """The provider's own total."""


class Bill(NamedTuple):
    usd: float
    is_exact: bool


def bill(price: Price, usage: Usage, extras: Extras, at: float, price_of: Callable[[str], Price | None]) -> Bill:
    """`price` is by the token. `at` is Unix time, and `price_of` finds the price of a model that a step names."""
    if extras.cost_usd is not None:
        return Bill(extras.cost_usd, True)
    # Each run falls in the tier of its own prompt's length, which their sum would overstate.
    steps = extras.steps if any(step.is_answer for step in extras.steps) else (Step(usage), *extras.steps)
    parts = [Bill(0.0, not extras.unknown and not price.has_unknown_charges)]
    for step in steps:
        own = price_of(step.model) if step.model else price
        modes = extras.modes if own is price or own is None else tuple(filter("fast".__ne__, extras.modes))
        parts.append(_tokens(own or price, step.usage, extras.service_tier, modes, at))
        parts.append(Bill(0.0, own is not None))
    if extras.searches:
        parts.append(Bill(extras.searches * max(price.search_usd, default=0.0), len(price.search_usd) == 1))
    if extras.reasoning_tokens and price.reasoning_surcharge:
        parts.append(Bill(extras.reasoning_tokens * price.reasoning_surcharge / 1e6, True))
    return Bill(sum([part.usd for part in parts]), all(part.is_exact for part in parts))


def _tokens(price: Price, usage: Usage, service_tier: str | None, modes: tuple[str, ...], at: float) -> Bill:
    variant = service_tier or (OFF_PEAK if price.off_peak and price.off_peak.holds_at(at) else None)
    rates = price.rates(usage.prompt_tokens or 0, variant)
    is_exact = (
        (variant is None or variant in price.variants)
        and not rates.is_guessed
        and all(mode in price.multipliers for mode in modes)
        and not (usage.cache_write_12h_tokens and rates.cache_write_12h is None)
    )
    return Bill(rates.cost_usd(usage) * prod([price.multipliers.get(mode, 1.0) for mode in modes]), is_exact)
