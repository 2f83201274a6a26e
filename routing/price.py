"""What was used, and what it costs."""

from __future__ import annotations

from msgspec import Struct

DEFAULT_PER_HOUR = 0.05


class Usage(Struct, frozen=True, gc=False):
    """Token counts in one convention for all providers: the prompt includes cache reads and writes.

    A count that was not reported is None, never 0.
    """

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    """The part of `cache_write_tokens` that was written for an hour."""


class Rates(Struct, frozen=True):
    """USD per million tokens, for prompts longer than `above_tokens`."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    above_tokens: int = 0

    def cost_usd(self, usage: Usage) -> float:
        read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        for_an_hour = min(usage.cache_write_1h_tokens or 0, written)
        return (
            max((usage.prompt_tokens or 0) - read - written, 0) * self.input
            + read * self.cache_read
            + (written - for_an_hour) * self.cache_write
            + for_an_hour * self.cache_write_1h
            + (usage.completion_tokens or 0) * self.output
        ) / 1e6


class Price(Struct, frozen=True):
    """By the token, if there are tiers; else by the engine's time."""

    tiers: tuple[Rates, ...] = ()
    """In rising order of `above_tokens`. A long prompt puts the whole request in the higher tier."""
    per_hour: float | None = None
    """None when the user gave no figure: the default is a guess, and is trusted less."""

    def rates(self, prompt_tokens: int) -> Rates:
        for tier in reversed(self.tiers):
            if prompt_tokens > tier.above_tokens:
                return tier
        return self.tiers[0]

    def cost_usd(self, usage: Usage, engine_seconds: float) -> float:
        if self.tiers:
            return self.rates(usage.prompt_tokens or 0).cost_usd(usage)
        return engine_seconds * (DEFAULT_PER_HOUR if self.per_hour is None else self.per_hour) / 3600

    @property
    def is_guessed(self) -> bool:
        return not self.tiers and self.per_hour is None
