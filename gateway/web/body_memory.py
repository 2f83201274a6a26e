"""The limit on all request bodies in memory together, and how keys share it."""

from __future__ import annotations

from collections import defaultdict
from typing import Self

from gateway.failures import Failure, NoRoom

SMALL_BYTES = 2**20
SHARE_FOR_LARGE_BODIES = 7 / 8
"""The rest is kept for small ones."""
SHARE_FOR_ONE_KEY = 3 / 4
"""Of what the other keys have left, so that there is always some for the next."""
RETRY_SECONDS = 2.0


class BodyMemory:
    def __init__(self) -> None:
        self._total_bytes = 0
        self._bytes_by_key: defaultdict[str | None, int] = defaultdict(int)

    def add(self, key_name: str | None, size_bytes: int) -> None:
        self._total_bytes += size_bytes
        self._bytes_by_key[key_name] += size_bytes

    def held_bytes(self, key_name: str | None) -> tuple[int, int]:
        """By this key, and by all the others."""
        own_bytes = self._bytes_by_key[key_name]
        return own_bytes, self._total_bytes - own_bytes


class BodyClaim:
    """One request's part of the memory, until its `with` block ends."""

    def __init__(self, memory: BodyMemory, key_name: str | None, limit_bytes: int) -> None:
        self._memory, self._key_name, self._limit_bytes = memory, key_name, limit_bytes
        self._size_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hold(0)

    def check(self, size_bytes: int) -> None:
        """Raises `NoRoom` unless this request's body may come to that size."""
        own_bytes, others_bytes = self._memory.held_bytes(self._key_name)
        room_bytes = self._limit_bytes * (1 if size_bytes < SMALL_BYTES else SHARE_FOR_LARGE_BODIES)
        share_bytes = (room_bytes - others_bytes) * SHARE_FOR_ONE_KEY
        if own_bytes - self._size_bytes + size_bytes > share_bytes:
            raise self._refusal(is_own_doing=size_bytes <= share_bytes)

    def hold(self, size_bytes: int) -> None:
        self._memory.add(self._key_name, size_bytes - self._size_bytes)
        self._size_bytes = size_bytes

    def _refusal(self, is_own_doing: bool) -> Failure:
        """A 429 tells a client to slow down, which helps only if its own requests are in the way."""
        whose = "Your other requests have their share of" if is_own_doing else "Other keys' requests fill"
        message = (
            f"{whose} the {self._limit_bytes >> 20} MiB that Stoker has for request bodies. "
            "Send this one again shortly, or raise `server.body_memory`."
        )
        return NoRoom("rate_limited" if is_own_doing else "overloaded", message, retry_after_seconds=RETRY_SECONDS)
