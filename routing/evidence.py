"""Rates learned from outcomes: kept by task, or else by shape, falling back on the others, and fading with age."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from math import log, log2

from cache.recent import Recent

PRIOR_WEIGHT = 20.0
"""How many outcomes a prior is worth."""
TASK_WEIGHT = 5.0
"""The most outcomes that one task is worth to the others."""
HALF_LIFE = 150.0
"""In a rate's own outcomes, so that it follows a model that gets better or worse."""
ALARM = 7.0
"""The log of the odds that a settled rate has halved, at which what was known of it is set aside."""
SETTLED = 3 * PRIOR_WEIGHT
KEPT_AFTER_ALARM = 10.0
MAX_RATES = 20_000


@dataclass(slots=True)
class _Sum:
    good: float = 0.0
    count: float = 0.0
    age: float = 0.0

    def at(self, age: float) -> tuple[float, float]:
        kept = 0.5 ** max(age - self.age, 0)
        return self.good * kept, self.count * kept

    def add(self, good: float, count: float, age: float, kept: float = 1.0) -> None:
        old_good, old_count = self.at(age)
        self.count, self.age = max(old_count * kept + count, 0), max(age, self.age)
        self.good = min(max(old_good * kept + good, 0), self.count)


@dataclass(slots=True)
class _Part(_Sum):
    """The outcomes of one task, or of one shape among the requests that name none."""

    share: float = 0.0
    """How much each of them counts in the whole."""


@dataclass(slots=True)
class _Whole(_Sum):
    """The sum of a subject's parts, each at its share."""

    outcomes: float = 0.0
    """Since the last alarm."""
    suspicion: float = 0.0
    extra_age: float = 0.0
    """Raising it fades every part at once."""

    def watch(self, expected: float, good: float, count: float) -> None:
        """Page's test for a sudden fall, which a long good record would otherwise hide for hundreds of outcomes."""
        self.outcomes += count
        if self.outcomes > SETTLED:
            expected = min(expected, 0.95)
            surprise = good * log(0.5) + (count - good) * log((1 - expected / 2) / (1 - expected))
            self.suspicion = max(self.suspicion + surprise, 0)
            if self.suspicion > ALARM:
                self.extra_age += log2(self.outcomes / KEPT_AFTER_ALARM)
                self.outcomes = self.suspicion = 0.0


class Evidence:
    """`age` is a clock that counts half-lives. Old evidence fades, so an abandoned backend is tried again."""

    def __init__(self) -> None:
        self._wholes: Recent[Hashable, _Whole] = Recent(MAX_RATES)
        self._parts: Recent[Hashable, _Part] = Recent(MAX_RATES)

    def rate(
        self,
        subject: Hashable,
        shape: str,
        task: str | None,
        prior: float,
        age: float,
        prior_weight: float = PRIOR_WEIGHT,
    ) -> tuple[float, float]:
        """The rate, and the number of outcomes behind it."""
        whole = self._wholes.get(subject)
        if whole is None:
            return prior, 0.0
        age += whole.extra_age
        part = self._parts.get(part_key(subject, shape, task)) or _Part()
        (all_good, all_count), (good, count) = whole.at(age), part.at(age)
        others_good, others_count = all_good - part.share * good, all_count - part.share * count
        # The other tasks' outcomes move the prior, but only beyond what one task can weigh: its trouble is its own.
        if borrowed := max(others_count - TASK_WEIGHT, 0):
            prior += (others_good / others_count - prior) * borrowed / (borrowed + prior_weight)
        rate = (good + prior * prior_weight) / (count + prior_weight)
        return min(max(rate, 0.01), 1.0), count + min(borrowed, PRIOR_WEIGHT)

    def add(self, subject: Hashable, shape: str, task: str | None, good: float, count: float, age: float) -> None:
        """Negative amounts take an outcome back."""
        key = part_key(subject, shape, task)
        whole = self._wholes.put(subject, self._wholes.get(subject) or _Whole())
        part = self._parts.put(key, self._parts.get(key) or _Part())
        if count > 0:
            usual = whole.good / whole.count if whole.count else 0.0
            whole.watch(self.rate(subject, shape, task, usual, age)[0], good, count)
        age += whole.extra_age
        old_good, old_count = (part.share * each for each in part.at(age))
        part.add(good, count, age, kept=0.5 ** (max(count, 0) / HALF_LIFE))
        # Requests without a task are a sample of anything, so they count in full.
        part.share = 1.0 if task is None else TASK_WEIGHT / (TASK_WEIGHT + part.count)
        whole.add(part.share * part.good - old_good, part.share * part.count - old_count, age)


def part_key(subject: Hashable, shape: str, task: str | None) -> Hashable:
    """A task is the same work whether it is sent one at a time or as a batch."""
    return subject, None if task else shape, task
