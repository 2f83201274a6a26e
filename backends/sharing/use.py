"""What a launched model costs to load and to lose, as far as its use has shown."""

from __future__ import annotations

import time
from collections.abc import Callable

ASSUMED_LOAD_SECONDS = 10.0
START_SECONDS = 1.0
LOAD_BYTES_PER_SECOND = 1e9
ASSUMED_DECODE_TOKENS_PER_SECOND = 30.0
PREFILL_SPEED_UP = 10.0
"""A round figure for how much faster a prompt is read than an answer is written."""


class Use:
    def __init__(self) -> None:
        self.load_seconds = ASSUMED_LOAD_SECONDS
        self.answer_seconds = 0.0
        self.idle_since = 0.0
        self._is_load_measured = False
        self._cached_tokens = 0
        self._decode_tokens_per_second = ASSUMED_DECODE_TOKENS_PER_SECOND

    @property
    def cache_seconds(self) -> float:
        return self._cached_tokens / (PREFILL_SPEED_UP * self._decode_tokens_per_second)

    def expect(self, weight_bytes: int, decode_tokens_per_second: float | None) -> None:
        self._decode_tokens_per_second = decode_tokens_per_second or ASSUMED_DECODE_TOKENS_PER_SECOND
        if weight_bytes and not self._is_load_measured:
            self.load_seconds = START_SECONDS + weight_bytes / LOAD_BYTES_PER_SECOND

    def loaded(self, seconds: float, now: float) -> None:
        self.load_seconds, self._is_load_measured, self.idle_since, self._cached_tokens = seconds, True, now, 0

    def track(self, tokens: int, context: int | None, on_close: Callable[[], None]) -> Callable[[], None]:
        """Count a request in, up to what the engine can hold. Returns what to call in place of `on_close`."""
        started = time.monotonic()
        self._cached_tokens = min(self._cached_tokens + tokens, context or tokens)

        def close() -> None:
            seconds = time.monotonic() - started
            self.answer_seconds = 0.8 * (self.answer_seconds or seconds) + 0.2 * seconds
            on_close()

        return close
