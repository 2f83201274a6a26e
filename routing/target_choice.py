"""Which backend meets a target most cheaply, where a wrong answer cannot be caught and replaced."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from routing.counts import Counts
from routing.decision import Candidate
from routing.proof import presumed_rate

RIVAL_SHARE = 0.2
"""While the best falls short, the share of requests for a backend that may yet prove better."""
SECOND_CHANCE = 0.05
"""And the share for those that are more trusted than the best, but have done worse."""


class Option(NamedTuple):
    candidate: Candidate
    counts: Counts
    low: float
    high: float
    """The ends of its 90% interval."""
    trust: tuple[float, ...]
    """How strong it is presumed to be, before any verdict."""

    @property
    def evidence(self) -> str:
        if not self.counts.total:
            return "it judges the audits" if self.low else "it has no verdicts"
        return f"{self.counts.good:.0f} of {self.counts.total:.0f} accepted, so {self.low:.1%} to {self.high:.1%}"


class Choice(NamedTuple):
    option: Option
    reason: str


def best_first(options: Sequence[Option], target: float) -> list[Option]:
    def presumed(place: int, option: Option) -> float:
        return max(presumed_rate(*option.counts, target, place), option.low)

    by_trust = sorted(options, key=lambda option: option.trust, reverse=True)
    return [option for _, option in sorted(enumerate(by_trust), key=lambda each: -presumed(*each))]


def cheapest_proven(options: Sequence[Option], target: float) -> Choice:
    """`options` are cheapest first, here and below."""
    if proven := next((option for option in options if option.low >= target), None):
        return Choice(proven, f"it is the first choice of those proven to meet {share(target)}: {proven.evidence}")
    best = best_first(options, target)[0]
    if best.high < target:
        return Choice(best, f"nothing is known to meet {share(target)}, and it is the best: {best.evidence}")
    return Choice(best, f"nothing is proven to meet {share(target)} yet, and it is the most trusted: {best.evidence}")


def trial(options: Sequence[Option], leader: Option, target: float, rng: Random) -> Choice | None:
    """A cheaper backend gets as large a share as leaves the mix of the two lower ends at the target."""
    cheaper = options[: options.index(leader)]
    if leader.low <= target or not cheaper:
        return None

    def part(option: Option) -> float:
        return (leader.low - target) / (leader.low - option.low)

    def promise(option: Option) -> tuple[bool, float]:
        return option.high >= target, part(option) * (leader.candidate.turn_usd - option.candidate.turn_usd)

    tried = max(cheaper, key=promise)
    if rng.random() >= part(tried):
        return None
    spare = f"{leader.candidate.backend} is far enough above {share(target)}"
    return Choice(tried, f"{spare} to leave it {part(tried):.0%} of requests")


def catching_up(options: Sequence[Option], target: float, rng: Random | None) -> Choice:
    best = best_first(options, target)[0]
    if rng and best.counts.rate < target:
        hopeful = [option for option in options if option is not best and option.high > best.counts.rate]
        if hopeful and rng.random() < RIVAL_SHARE:
            rival = max(hopeful, key=lambda option: option.trust)
            return Choice(rival, f"the route is behind {share(target)}, and it may be better than the best so far")
        more_trusted = [option for option in options if option.trust > best.trust]
        if more_trusted and rng.random() < SECOND_CHANCE:
            return Choice(rng.choice(more_trusted), f"the route is behind {share(target)}, and it may have recovered")
    return Choice(best, f"the route is behind {share(target)}, and it is the best: {best.evidence}")


def best_value(options: Sequence[Option], rejection_usd: float) -> Option:
    """Each is taken at the upper end of its interval, so that what the route has to spare also buys knowledge."""
    return min(options, key=lambda option: option.candidate.turn_usd + rejection_usd * (1 - option.high))


def share(target: float) -> str:
    return f"the target of {100 * target:.4g}%"
