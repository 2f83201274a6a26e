"""The verdicts on each backend's answers, as plain counts. No prior and no other task is in them: they are proof."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from cache.recent import Recent
from routing.acceptance import Observation
from routing.counts import Counts
from routing.evidence import MAX_RATES
from routing.proof import wilson_interval

WINDOW = 1000
LATEST = 40
CHANGE_Z = 3.5
"""How far the latest verdicts must be from the rest to show a change. It is high, as each verdict is a test."""


@dataclass(slots=True)
class Sample:
    """A window of verdicts, which is cut back to the latest when those show that the rate has changed."""

    counts: Counts = field(default_factory=Counts)
    latest: Counts = field(default_factory=Counts)

    def add(self, accepted: float, total: float) -> None:
        usual = self.counts
        self.counts, self.latest = usual.plus(accepted, total, WINDOW), self.latest.plus(accepted, total, LATEST)
        if total > 0 and usual.total > 3 * LATEST:
            low, high = wilson_interval(self.latest.rate, self.latest.total, CHANGE_Z)
            usual_low, usual_high = usual.interval
            if high < usual_low or low > usual_high:
                self.counts = self.latest


class Samples:
    def __init__(self) -> None:
        self._by_key: defaultdict[str | None, Recent[Hashable, Sample]] = defaultdict(lambda: Recent(MAX_RATES))

    def learn(self, observation: Observation, good: float, count: float) -> None:
        samples, subject = self._by_key[observation.key], _subject(observation.about, observation)
        samples.put(subject, samples.get(subject) or Sample()).add(good, count)

    def accepted(self, like: Observation) -> Counts:
        """Of such answers, those that passed the checks and were right."""
        passing, right = self._counts("passing", like), self.right(like)
        if like.check_set_id:
            return Counts(passing.good * right.rate, passing.total)
        # An answer that failed a built-in check got no other verdict, so its like are put back among the judged.
        return Counts(right.good, right.total / passing.rate if passing.rate else max(right.total, passing.total))

    def right(self, like: Observation) -> Counts:
        """Of such answers that passed the checks."""
        return self._counts("being_right", like)

    def _counts(self, about: str, like: Observation) -> Counts:
        """A key has the shared verdicts besides its own, unless its own show that its prompts are different."""
        subject = _subject(about, like)
        shared = self._of(None, subject)
        own = Counts() if like.key is None else self._of(like.key, subject)
        if not own.total:
            return shared
        low, high = own.interval
        return Counts(shared.good + own.good, shared.total + own.total) if low <= shared.rate <= high else own

    def _of(self, key: str | None, subject: Hashable) -> Counts:
        sample = self._by_key[key].get(subject) if key in self._by_key else None
        return sample.counts if sample else Counts()


def _subject(about: str, like: Observation) -> Hashable:
    """Without a task, shapes are kept apart; but a question is the same work alone as in a batch."""
    shape = None if like.task else "chat" if like.shape == "batch" else like.shape
    return about, like.backend, like.check_set_id, like.is_retry, like.task, shape
