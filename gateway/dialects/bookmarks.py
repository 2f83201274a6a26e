"""How far each recent history has been read, so that a turn costs what it adds rather than all that it resends."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Raw, Struct

from cache.recent import is_over_budget

LEAST_BYTES = 4096
MAX_BOOKMARKS = 256
UNSETTLED_ITEMS = 3
"""Agents rewrite their last few messages, to move a cache breakpoint along."""
GLANCE_BYTES = 64


class Bookmark(Struct, frozen=True, eq=False):
    """A place in a JSON document. A subclass adds what was made of the bytes before it."""

    key: object
    """All else that this depends on."""
    length: int
    glance: bytes
    """The last bytes before it, which rule out nearly every other document."""
    weight_bytes: int

    def is_in(self, document: bytes) -> bool:
        raise NotImplementedError


B = TypeVar("B", bound=Bookmark)


class Bookmarks(Generic[B]):
    def __init__(self, max_bytes: int) -> None:
        self._latest_first: deque[B] = deque()
        self._bytes, self._max_bytes = 0, max_bytes

    def take(self, document: bytes, key: object) -> B | None:
        for mark in self._latest_first if len(document) >= LEAST_BYTES else ():
            is_likely = document.startswith(mark.glance, mark.length - GLANCE_BYTES)
            if is_likely and mark.key == key and mark.is_in(document):
                self._latest_first.remove(mark)
                self._bytes -= mark.weight_bytes
                return mark
        return None

    def leave(self, mark: B) -> None:
        self._latest_first.appendleft(mark)
        self._bytes += mark.weight_bytes
        while (count := len(self._latest_first)) > MAX_BOOKMARKS or is_over_budget(count, self._bytes, self._max_bytes):
            self._bytes -= self._latest_first.pop().weight_bytes


def start_of(last_items: Sequence[Raw], array: bytes) -> int:
    start = len(array)
    for item in reversed(last_items):
        start = array.rindex(item, 0, start)
    return start


def glance_at(document: bytes, length: int) -> bytes:
    return document[length - GLANCE_BYTES : length]
