"""How far each recent history has been read, so that a turn costs what it adds rather than all that it resends."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Raw, Struct

from cache.recent import is_over_budget

LEAST_BYTES = 4096
MAX_BOOKMARKS = 256
GLANCE_BYTES = 64

T = TypeVar("T")


class Bookmark(Struct, Generic[T], frozen=True, eq=False):
    """A place in a JSON document, and what was made of the bytes before it."""

    key: object
    """All else that `value` depends on."""
    original: Raw
    """Those bytes, in full and not as a hash, so that nobody can craft a text that is taken for another."""
    value: T
    weight_bytes: int


class Bookmarks(Generic[T]):
    def __init__(self, max_bytes: int) -> None:
        self._latest_first: deque[tuple[slice, bytes, Bookmark[T]]] = deque()
        """Each with the last bytes before it and their place. A glance at those rules out most other documents."""
        self._bytes, self._max_bytes = 0, max_bytes

    def take(self, document: memoryview, key: object) -> Bookmark[T] | None:
        """The latest one that the document has. It is to be left again, here or further on."""
        for index, (place, glance, mark) in enumerate(self._latest_first):
            if document[place] == glance and mark.key == key and Raw(document[: place.stop]) == mark.original:
                del self._latest_first[index]
                self._bytes -= mark.weight_bytes
                return mark
        return None

    def leave(self, mark: Bookmark[T]) -> None:
        place = slice(len(mark.original) - GLANCE_BYTES, len(mark.original))
        self._latest_first.appendleft((place, bytes(memoryview(mark.original)[place]), mark))
        self._bytes += mark.weight_bytes
        while (count := len(self._latest_first)) > MAX_BOOKMARKS or is_over_budget(count, self._bytes, self._max_bytes):
            self._bytes -= self._latest_first.pop()[2].weight_bytes


def bytes_from(last_items: Sequence[Raw], array: bytes) -> int:
    """How many bytes of a JSON array lie from the first of these items to its end."""
    start = len(array)
    for item in reversed(last_items):
        start = array.rindex(item, 0, start)
    return len(array) - start
