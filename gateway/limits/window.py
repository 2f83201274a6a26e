"""What a key has used in the last minute, and whether one more request fits its limits."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from msgspec import Struct

from gateway.config.model import LimitsConfig
from gateway.failures import Failure, NeverFits

WINDOW_SECONDS = 60.0
CONCURRENCY_RETRY_SECONDS = 1.0


class Second(Struct, frozen=True, array_like=True, gc=False):
    """All that was used within one second. It counts for a minute from the last use, so never too briefly."""

    at: float
    requests: int
    tokens: int


class Window(Struct):
    """One key's use of one Stoker."""

    seconds: list[Second] = []
    running: int = 0
    held_tokens: int = 0
    """The estimated prompts of the requests that are running."""

    def copy(self) -> Window:
        return Window(list(self.seconds), self.running, self.held_tokens)

    def start(self, prompt_tokens: int, now: float) -> None:
        self.running += 1
        self.held_tokens += prompt_tokens
        self._count(1, 0, now)

    def end(self, prompt_tokens: int, used_tokens: int, now: float) -> None:
        self.running -= 1
        self.held_tokens -= prompt_tokens
        self._count(0, used_tokens, now)

    def _count(self, requests: int, tokens: int, now: float) -> None:
        if self.seconds and int((last := self.seconds[-1]).at) == int(now):
            self.seconds[-1] = Second(max(last.at, now), last.requests + requests, last.tokens + tokens)
        else:
            self.seconds = [*_recent(self.seconds, now), Second(now, requests, tokens)]


class Ask(Struct, frozen=True):
    """A request that wants to start."""

    request_id: str
    key: str
    limits: LimitsConfig
    prompt_tokens: int

    def refusal(self, windows: Sequence[Window], now: float) -> Failure | None:
        """By the key's use of every replica. Of several limits that are in the way, it names the slowest to clear."""
        limits, waits = self.limits, dict[str, float]()
        seconds = [second for window in windows for second in _recent(window.seconds, now)]
        if (most := limits.concurrent) and sum(window.running for window in windows) >= most:
            waits[f"{most:,} at once (`concurrent`)"] = CONCURRENCY_RETRY_SECONDS
        if (most := limits.requests_per_minute) and (excess := sum([each.requests for each in seconds]) + 1 - most) > 0:
            amounts = [(each.at, each.requests) for each in seconds]
            waits[f"{most:,} a minute (`requests_per_minute`)"] = _wait_seconds(amounts, excess, now)
        if most := limits.tokens_per_minute:
            limit = f"{most:,} tokens a minute (`tokens_per_minute`)"
            if self.prompt_tokens > most:
                size = f"This prompt alone has about {self.prompt_tokens:,}: shorten it, or have the limit raised."
                return NeverFits(f"The key {self.key} has a limit of {limit}. {size}", WINDOW_SECONDS)
            held = sum(window.held_tokens for window in windows) + self.prompt_tokens
            if (excess := sum([each.tokens for each in seconds]) + held - most) > 0:
                waits[limit] = _wait_seconds([(each.at, each.tokens) for each in seconds], excess, now)
        if not waits:
            return None
        limit = max(waits, key=waits.__getitem__)
        message = f"The key {self.key} has reached its limit of {limit}. Try again in {ceil(waits[limit])} s."
        return Failure("rate_limited", message, retry_after_seconds=waits[limit])


def _recent(seconds: list[Second], now: float) -> list[Second]:
    """What lies far ahead was counted before the clock was put back, and would block the key until it caught up."""
    earliest, latest = now - WINDOW_SECONDS, now + WINDOW_SECONDS
    return [second for second in seconds if earliest < second.at < latest]


def _wait_seconds(amounts: list[tuple[float, int]], excess: int, now: float) -> float:
    """Until so much has left the window. What running requests hold has yet to enter it."""
    for at, amount in sorted(amounts):
        if (excess := excess - amount) <= 0:
            return at - now + WINDOW_SECONDS
    return WINDOW_SECONDS
