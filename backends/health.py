"""When a replica that keeps failing should be left alone, by whom, and for how long."""

from __future__ import annotations

from collections import defaultdict

FAILURES_BEFORE_COOLING = 3
FIRST_COOL_DOWN_SECONDS = 2.0
LONGEST_COOL_DOWN_SECONDS = 60.0
LONGEST_RETRY_AFTER_SECONDS = 300.0


class _CoolDown:
    """What a run of failures has led to."""

    def __init__(self) -> None:
        self.until = 0.0
        self._failures = 0
        self._next_seconds = FIRST_COOL_DOWN_SECONDS

    def failed(self, now: float, count: int = 1) -> None:
        self._failures += count
        # Requests that fail together are one outage: they must not each double the wait.
        if self._failures >= FAILURES_BEFORE_COOLING and now >= self.until:
            self.until = now + self._next_seconds
            self._next_seconds = min(2 * self._next_seconds, LONGEST_COOL_DOWN_SECONDS)


class Health:
    """One replica's record since its last success. `now` is a monotonic time in seconds."""

    def __init__(self) -> None:
        self._for_all = _CoolDown()
        self._by_key: defaultdict[str | None, _CoolDown] = defaultdict(_CoolDown)
        self._failing_keys: set[str | None] = set()
        self._limited_until = 0.0

    def unavailable_seconds(self, now: float, key: str | None = None) -> float:
        own = self._by_key.get(key)
        return max(0.0, self._for_all.until - now, self._limited_until - now, own.until - now if own else 0.0)

    def longest_unavailable_seconds(self, now: float) -> float:
        """For the key that is worst off."""
        return max(self.unavailable_seconds(now, key) for key in (None, *self._by_key))

    def is_rate_limited(self, now: float) -> bool:
        return now < self._limited_until

    def succeeded(self) -> None:
        """A Retry-After stands: this answer may have been asked for before it."""
        if self._by_key:  # every failure that can lead to a cool-down is noted there
            self._for_all = _CoolDown()
            self._by_key.clear()
            self._failing_keys.clear()

    def failed(
        self, now: float, retry_after_seconds: float | None, key: str | None = None, *, is_outage: bool = False
    ) -> None:
        """Any failure but an outage may be the request's doing, so it binds other keys only once several have one."""
        if retry_after_seconds is not None and retry_after_seconds > 0:
            self._limited_until = now + min(retry_after_seconds, LONGEST_RETRY_AFTER_SECONDS)
            return
        self._by_key[key].failed(now)
        if is_outage:
            self._for_all.failed(now)
            return
        self._failing_keys.add(key)
        if len(self._failing_keys) >= FAILURES_BEFORE_COOLING:
            self._for_all.failed(now, len(self._failing_keys))
            self._failing_keys.clear()
