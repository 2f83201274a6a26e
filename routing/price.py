"""What was used, and what it costs."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo

from msgspec import Struct

DEFAULT_PER_HOUR = 0.05
OFF_PEAK = "off_peak"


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
    cache_write_12h_tokens: int | None = None


class Rates(Struct, frozen=True):
    """USD per million tokens, for prompts longer than `above_tokens`."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    above_tokens: int = 0
    cache_write_12h: float | None = None
    is_guessed: bool = False
    """They were scaled from others, as none are published for this case."""

    def write(self, hours: int) -> float:
        """The rate of a cache write that lasts this long. Zero hours is the usual, short lifetime."""
        if hours >= 12:
            return max(self.cache_write, self.cache_write_1h) if self.cache_write_12h is None else self.cache_write_12h
        return self.cache_write_1h if hours else self.cache_write

    def cost_usd(self, usage: Usage) -> float:
        read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        for_an_hour = min(usage.cache_write_1h_tokens or 0, written)
        for_12_hours = min(usage.cache_write_12h_tokens or 0, written - for_an_hour)
        return (
            max((usage.prompt_tokens or 0) - read - written, 0) * self.input
            + read * self.cache_read
            + (written - for_an_hour - for_12_hours) * self.cache_write
            + for_an_hour * self.cache_write_1h
            + (for_12_hours and for_12_hours * self.write(12))
            + (usage.completion_tokens or 0) * self.output
        ) / 1e6


class OffPeak(Struct, frozen=True):
    windows: tuple[tuple[tuple[int, ...], int, int], ...]
    """Each is ISO weekdays, then a start and an end in minutes of the UTC day. It may run over midnight."""
    weekday_zone: tzinfo = UTC

    def holds_at(self, at: float) -> bool:
        weekday, minute = datetime.fromtimestamp(at, self.weekday_zone).isoweekday(), at // 60 % 1440
        return any(
            weekday in weekdays and (start <= minute < end if start < end else minute >= start or minute < end)
            for weekdays, start, end in self.windows
        )


class Price(Struct, frozen=True):
    """By the token, if there are tiers; else by the engine's time."""

    tiers: tuple[Rates, ...] = ()
    """In rising order of `above_tokens`. A long prompt puts the whole request in the higher tier."""
    per_hour: float | None = None
    """None when the user gave no figure: the default is a guess, and is trusted less."""
    variants: Mapping[str, tuple[Rates, ...]] = {}
    """What replaces `tiers` in a service tier such as `priority`, or at `OFF_PEAK` hours."""
    off_peak: OffPeak | None = None
    multipliers: Mapping[str, float] = {}
    """On all rates, by mode: `fast`, or a region."""
    search_usd: tuple[float, ...] = ()
    """For one web search. There are several where it depends on a setting that is not reported."""
    reasoning_surcharge: float = 0.0
    """What a million tokens of thinking cost beyond other output."""
    has_unknown_charges: bool = False

    def rates(self, prompt_tokens: int, variant: str | None = None) -> Rates:
        tiers = self.variants.get(variant, self.tiers) if variant else self.tiers
        for tier in reversed(tiers):
            if prompt_tokens > tier.above_tokens:
                return tier
        return tiers[0]

    def cost_usd(self, usage: Usage, engine_seconds: float) -> float:
        if self.tiers:
            return self.rates(usage.prompt_tokens or 0).cost_usd(usage)
        return engine_seconds * (DEFAULT_PER_HOUR if self.per_hour is None else self.per_hour) / 3600

    @property
    def is_guessed(self) -> bool:
        return not self.tiers and self.per_hour is None
