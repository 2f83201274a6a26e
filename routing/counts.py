"""How many of so many tries went well. Old ones give way by degrees, so neither is a whole number."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from routing.proof import interval


class Counts(NamedTuple):
    good: float = 0.0
    total: float = 0.0

    @property
    def rate(self) -> float:
        """With no tries, none went badly."""
        return self.good / self.total if self.total else 1.0

    @property
    def interval(self) -> tuple[float, float]:
        return interval(self.good, self.total)

    def plus(self, good: float, total: float, window: float = inf) -> Counts:
        """Older tries give way once the window is full. Negative amounts take a try back."""
        kept = min(max(window - total, 0) / self.total, 1) if self.total and total > 0 else 1
        new_total = max(self.total * kept + total, 0)
        return Counts(min(max(self.good * kept + good, 0), new_total), new_total)

    def faded(self, half_lives: float) -> Counts:
        kept = 0.5 ** max(half_lives, 0.0)
        return Counts(self.good * kept, self.total * kept)
