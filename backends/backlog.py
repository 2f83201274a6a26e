"""How many requests of each flow wait for a backend, and whether another may."""

from __future__ import annotations

from collections import Counter

from backends.interface import Flow


class Backlog:
    def __init__(self) -> None:
        self.total = 0
        self._counts: Counter[Flow] = Counter()

    def is_full(self, flow: Flow, limit: int) -> bool:
        """At the limit, a flow with less than an equal share may still join, so no other can shut it out."""
        flows = len(self._counts) + (flow not in self._counts)
        return self.total >= limit and self._counts[flow] >= limit / flows

    def ahead_of(self, flow: Flow) -> int:
        """Flows take turns, so none has more requests ahead of a new one than its own flow has."""
        own = self._counts[flow]
        return sum([min(count, own) for count in self._counts.values()]) if own else 0

    def enter(self, flow: Flow) -> None:
        self.total += 1
        self._counts[flow] += 1

    def leave(self, flow: Flow) -> None:
        self.total -= 1
        self._counts[flow] -= 1
        if not self._counts[flow]:
            del self._counts[flow]
