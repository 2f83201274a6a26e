"""When a replica that keeps failing should be left alone, and for how long."""

from __future__ import annotations

FAILURES_BEFORE_COOLING = 3
FIRST_COOL_DOWN_SECONDS = 2.0
LONGEST_COOL_DOWN_SECONDS = 60.0
LONGEST_RETRY_AFTER_SECONDS = 300.0


class Health:
    """One replica's record. `now` is a monotonic time in seconds."""

    def __init__(self) -> None:
        self._failures = 0
        self._next_cool_down_seconds = FIRST_COOL_DOWN_SECONDS
        self._cooling_until = 0.0
        self._limited_until = 0.0

    def unavailable_seconds(self, now: float) -> float:
        return max(0.0, self._cooling_until - now, self._limited_until - now)

    def is_rate_limited(self, now: float) -> bool:
        return now < self._limited_until

    def succeeded(self) -> None:
        self._failures = 0
        self._next_cool_down_seconds = FIRST_COOL_DOWN_SECONDS
        self._cooling_until = 0.0  # a Retry-After stands: this answer may have been asked for before it

    def failed(self, now: float, retry_after_seconds: float | None) -> None:
        if retry_after_seconds is not None and retry_after_seconds > 0:
            self._limited_until = now + min(retry_after_seconds, LONGEST_RETRY_AFTER_SECONDS)
            return
        self._failures += 1
        # Requests that fail together are one outage: they must not each double the wait.
        if self._failures >= FAILURES_BEFORE_COOLING and now >= self._cooling_until:
            self._cooling_until = now + self._next_cool_down_seconds
            self._next_cool_down_seconds = min(2 * self._next_cool_down_seconds, LONGEST_COOL_DOWN_SECONDS)
