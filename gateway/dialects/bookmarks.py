"""How far each recent history has been read, so that a turn costs what it adds rather than all that it resends."""

from __future__ import annotations

from collections import deque

from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as digest

from cache.prompt import SEGMENT_BYTES, Segment
from cache.recent import is_over_budget

LEAST_BYTES = 4096
MAX_BOOKMARKS = 256
UNSETTLED_ITEMS = 3
"""Agents rewrite their last few messages, to move a cache breakpoint along."""
GLANCE_BYTES = 64


class Bookmark(Struct, frozen=True, eq=False):
    """A JSON array's bytes up to the start of one of its items, and the segments of the items before that."""

    length: int
    last_bytes: bytes
    digest: int
    segments: list[Segment]

    @property
    def weight_bytes(self) -> int:
        return self.length + SEGMENT_BYTES * len(self.segments)


class Bookmarks:
    def __init__(self, max_bytes: int) -> None:
        self._latest_first: deque[Bookmark] = deque()
        self._bytes, self._max_bytes = 0, max_bytes

    def take(self, history: bytes, seed: int) -> Bookmark | None:
        for mark in self._latest_first if len(history) > LEAST_BYTES else ():
            is_likely = history.startswith(mark.last_bytes, mark.length - GLANCE_BYTES)
            if is_likely and digest(memoryview(history)[: mark.length], seed) == mark.digest:
                self._latest_first.remove(mark)
                self._bytes -= mark.weight_bytes
                return mark
        return None

    def leave(self, history: bytes, seed: int, last_items: list[Raw], segments: list[Segment]) -> None:
        length, unsettled = len(history), last_items[-UNSETTLED_ITEMS:]
        for item in reversed(unsettled):
            length = history.rindex(item, 0, length)
        if length < LEAST_BYTES or len(segments) == len(unsettled):
            return
        read = memoryview(history)[:length]
        mark = Bookmark(length, bytes(read[-GLANCE_BYTES:]), digest(read, seed), segments[: -len(unsettled)])
        self._latest_first.appendleft(mark)
        self._bytes += mark.weight_bytes
        while (count := len(self._latest_first)) > MAX_BOOKMARKS or is_over_budget(count, self._bytes, self._max_bytes):
            self._bytes -= self._latest_first.pop().weight_bytes
