"""Bounds on what is remembered."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Generic, TypeVar

FEW_PROMPTS = 16
LEEWAY = 8

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps at least the latest `limit` keys written, and at most twice that.

    It has two generations, and drops the older when the newer is full: far cheaper than keeping an exact order.
    """

    __slots__ = ("_limit", "_new", "_old")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._new: dict[K, V] = {}
        self._old: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        found = self._new.get(key)
        return self._old.get(key) if found is None else found

    def put(self, key: K, value: V) -> V:
        if len(self._new) >= self._limit:
            self._old, self._new = self._new, {}
        self._new[key] = value
        return value

    def items(self) -> list[tuple[K, V]]:
        """A copy, with the older generation first."""
        return list((self._old | self._new).items())

    def is_fresh(self, key: K) -> bool:
        """It is in the generation that the next write goes to."""
        return key in self._new and len(self._new) < self._limit

    def put_all(self, keys: Iterable[K], value: V) -> None:
        if len(self._new) >= self._limit:
            self._old, self._new = self._new, {}
        self._new.update(dict.fromkeys(keys, value))


def is_over_budget(entries: int, size_bytes: int, budget_bytes: int) -> bool:
    """A few very long prompts may pass the budget, or each would be dropped just before its next turn."""
    return entries > 1 and size_bytes > budget_bytes * (LEEWAY if entries <= FEW_PROMPTS else 1)
