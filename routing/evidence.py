"""Rates learned from outcomes: kept by shape and task, falling back on the whole, and fading with age."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from cache.recent import Recent

PRIOR_WEIGHT = 30.0
"""How many outcomes a prior is worth, and how many a shape or task needs before it counts as much as the whole."""
HALF_LIFE = 150.0
"""In a rate's own outcomes, so that it follows a model that gets better or worse."""
MAX_RATES = 20_000


@dataclass(slots=True)
class _Sum:
    value: float = 0.0
    count: float = 0.0
    age: float = 0.0

    def at(self, age: float) -> tuple[float, float]:
        kept = 0.5 ** max(age - self.age, 0)
        return self.value * kept, self.count * kept

    def add(self, value: float, count: float, age: float) -> None:
        kept = 0.5 ** (max(age - self.age, 0) + max(count, 0) / HALF_LIFE)
        self.value, self.count, self.age = self.value * kept + value, max(self.count * kept + count, 0), age


class Evidence:
    """A shape or task keeps only how far it stands from the whole, so a change in the whole reaches it at once.

    `age` is a clock in half-lives. It fades what is no longer being tried, which earns that another try.
    """

    def __init__(self) -> None:
        self._sums: Recent[Hashable, _Sum] = Recent(MAX_RATES)

    def rate(self, subject: Hashable, shape: str, task: str | None, prior: float, age: float) -> tuple[float, float]:
        """The rate, and the number of outcomes behind it."""
        whole = self._sums.get(subject)
        if whole is None:
            return prior, 0.0
        good, count = whole.at(age)
        rate = (good + prior * PRIOR_WEIGHT) / (count + PRIOR_WEIGHT)
        for bucket in _buckets(subject, shape, task):
            if part := self._sums.get(bucket):
                excess, part_count = part.at(age)
                rate += excess / (part_count + PRIOR_WEIGHT)
        return min(max(rate, 0.01), 1.0), count

    def add(self, subject: Hashable, shape: str, task: str | None, good: float, count: float, age: float) -> None:
        """Negative amounts take an outcome back."""
        whole = self._sum(subject)
        whole.add(good, count, age)
        whole.value = min(max(whole.value, 0), whole.count)
        expected = whole.value / whole.count if whole.count else 0.0
        for bucket in _buckets(subject, shape, task) if count else ():
            part = self._sum(bucket)
            part.add(good - expected * count, count, age)
            expected += part.value / part.count if part.count else 0.0

    def _sum(self, key: Hashable) -> _Sum:
        return self._sums.put(key, self._sums.get(key) or _Sum())


def _buckets(subject: Hashable, shape: str, task: str | None) -> tuple[Hashable, ...]:
    return ((subject, shape),) if task is None else ((subject, shape), (subject, shape, task))
