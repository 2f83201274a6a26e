"""What a paid cache entry is expected to cost over a pause, if it lasts five minutes, an hour, or is refreshed."""

from __future__ import annotations

from math import inf
from typing import NamedTuple, Protocol

from msgspec import Struct

from cache.history import PrefixMatch
from cache.pauses import MAX_STEPS, Odds
from cache.prediction import CachePrediction
from cache.rules import HOUR_SECONDS

MARGIN_SECONDS = 15.0
"""A refresh is sent this long before its entry would expire."""


class Rates(Protocol):
    @property
    def input(self) -> float: ...
    @property
    def cache_read(self) -> float: ...
    @property
    def cache_write(self) -> float: ...
    @property
    def cache_write_1h(self) -> float: ...


class Entry(Struct, frozen=True):
    """What a request leaves in a provider's cache, up to its last breakpoint."""

    backend: str
    prefix: int
    """Its hash."""
    size: int
    """In bytes of text."""
    tokens: int
    prompt_tokens: int
    rates: Rates
    short_seconds: float
    """Its lifetime unless a longer one is paid for."""
    is_first_turn: bool

    @classmethod
    def of(cls, match: PrefixMatch, prediction: CachePrediction, rates: Rates) -> Entry:
        turn, length, cache_id = match.turn, max(prediction.marks), prediction.cache_id
        return cls(
            backend=cache_id.backend[0],
            prefix=turn.chain[length],
            size=turn.prompt.ends[length],
            tokens=prediction.cached_tokens + prediction.write_tokens,
            prompt_tokens=prediction.prompt_tokens,
            rates=rates,
            short_seconds=cache_id.rules.lifetime_seconds or HOUR_SECONDS,
            is_first_turn=not turn.prompt.is_conversation,
        )

    @property
    def margin_seconds(self) -> float:
        return min(MARGIN_SECONDS, self.short_seconds / 4)

    @property
    def step_seconds(self) -> float:
        return self.short_seconds - self.margin_seconds

    @property
    def hour_premium(self) -> float:
        """For each token that is written. Zero where the price has no such entries."""
        return max(self.rates.cache_write_1h - self.rates.cache_write, 0) if self.short_seconds < HOUR_SECONDS else 0

    def steps_in(self, lifetime_seconds: float) -> int:
        return max(round(lifetime_seconds / self.short_seconds), 1)


class Outlook(NamedTuple):
    cost: float
    """What the rest of a pause is expected to add to the bill, if it is refreshed for just as long as that pays."""
    reuse: float
    """The share of the entry that is expected to be read again."""
    refreshes_first: bool


def outlook(entry: Entry, odds: list[Odds], lifetime_seconds: float, can_refresh: bool, step: int = 0) -> Outlook:
    """From the start of a step, for an entry that is warm until then. It is worked out from the last step backwards."""
    rates, lasts_steps = entry.rates, entry.steps_in(lifetime_seconds)
    miss_cost = entry.tokens * (rates.cache_write - rates.cache_read)
    past_the_entry = max(entry.prompt_tokens - entry.tokens, 0)
    refresh_cost = entry.tokens * rates.cache_read + past_the_entry * rates.input if can_refresh else inf
    cost = wanted = reuse = 0.0
    refreshes = False
    for at in range(MAX_STEPS - 1, step - 1, -1):
        stays, reuses = 1 - odds[at].returns, odds[at].reuses
        cost, wanted, reuse = stays * cost, reuses + stays * wanted, reuses + stays * reuse
        if at and at % lasts_steps == 0:
            refreshes = refresh_cost + cost < wanted * miss_cost
            cost, reuse = (refresh_cost + cost, reuse) if refreshes else (wanted * miss_cost, 0.0)
    return Outlook(cost, reuse, refreshes)


def hour_pays_for_a_turn(entry: Entry, odds: list[Odds], can_refresh: bool, written_tokens: float) -> bool:
    """Where the premium on what one turn adds keeps the whole prefix for an hour."""
    short, long = (outlook(entry, odds, seconds, can_refresh) for seconds in (entry.short_seconds, HOUR_SECONDS))
    return short.cost - long.cost > entry.hour_premium * written_tokens


def hour_pays_throughout(entry: Entry, odds: list[Odds], can_refresh: bool) -> bool:
    """Where every token needs the premium. It is paid once, and saves on each pause until the entry is lost."""
    short, long = (outlook(entry, odds, seconds, can_refresh) for seconds in (entry.short_seconds, HOUR_SECONDS))
    return short.cost - long.cost > entry.hour_premium * entry.tokens * (1 - long.reuse)
