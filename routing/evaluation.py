"""What labelled examples show: which backend to use, and how many more labels would settle a close call."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from statistics import NormalDist
from typing import Literal

from msgspec import Struct

from routing.proof import TAIL, interval, is_proven, presumed_rate

MIN_COVERAGE = 0.9
"""Of the most examples that any contender answered. With fewer, its score may be that of the easy ones."""
MOST_LABELS = 100_000
_Z = NormalDist().inv_cdf(1 - TAIL)

Basis = Literal["meets_target", "none_proven", "near_best"]


class Score(Struct, frozen=True):
    """How one way of answering did on the examples that it answered."""

    name: str
    is_right: Mapping[int, bool]
    """By example."""
    cost_usd: float
    seconds: float
    """Of a usual answer."""

    @property
    def accepted(self) -> int:
        return sum(self.is_right.values())

    @property
    def total(self) -> int:
        return len(self.is_right)

    @property
    def accuracy(self) -> float:
        return self.accepted / self.total

    @property
    def answer_usd(self) -> float:
        return self.cost_usd / self.total


class CloseCall(Struct, frozen=True):
    backend: str
    against: str | None
    """The backend that it may be worse than. Null where the question is whether it meets the target."""
    more_labels: int | None
    """If the rates stay as they are. Null if it is too close for any file of a sensible size."""


class Recommendation(Struct, frozen=True):
    name: str
    basis: Basis
    best: str
    close_calls: list[CloseCall]


def recommend(scores: Sequence[Score], target: float | None, backends: int) -> Recommendation | None:
    """`backends` is how many the route has, which the router's proof depends on. None if nothing was answered."""
    most = max((score.total for score in scores), default=0)
    if not most:
        return None
    contenders = [score for score in scores if score.total >= MIN_COVERAGE * most]
    contenders.sort(key=lambda score: (score.answer_usd, -score.accuracy, score.seconds))
    best = max(contenders, key=lambda score: score.accuracy)
    if target is None:
        chosen = next(score for score in contenders if not _is_clearly_worse(*_differences(score, best)))
        calls = [_against_best(chosen, best)] if chosen.accuracy < best.accuracy else []
        return Recommendation(chosen.name, "near_best", best.name, calls)
    proven = [score for score in contenders if is_proven(score.accepted, score.total, target, backends)]
    cheaper = contenders[: contenders.index(proven[0])] if proven else contenders
    calls = [
        _against_target(score, target, backends)
        for score in cheaper
        if interval(score.accepted, score.total, backends)[1] >= target
    ]
    if proven:
        return Recommendation(proven[0].name, "meets_target", best.name, calls)
    most_expensive_first = enumerate(reversed(contenders))
    _, safest = max(most_expensive_first, key=lambda at: presumed_rate(at[1].accepted, at[1].total, target, at[0]))
    return Recommendation(safest.name, "none_proven", best.name, calls)


def _differences(score: Score, best: Score) -> tuple[int, int]:
    """The examples that it alone got wrong, and those that it alone got right."""
    pairs = [(right, best.is_right[at]) for at, right in score.is_right.items() if at in best.is_right]
    return pairs.count((False, True)), pairs.count((True, False))


def _is_clearly_worse(losses: float, wins: float) -> bool:
    """McNemar's test. Both answered the same examples, so only those on which they differ tell them apart."""
    return losses - wins > _Z * sqrt(losses + wins)


def _against_best(score: Score, best: Score) -> CloseCall:
    losses, wins = _differences(score, best)
    more = _more_labels(score.total, lambda growth: _is_clearly_worse(losses * growth, wins * growth))
    return CloseCall(score.name, best.name, more)


def _against_target(score: Score, target: float, backends: int) -> CloseCall:
    def is_settled(growth: float) -> bool:
        low, high = interval(score.accepted * growth, score.total * growth, backends)
        return not low < target <= high

    return CloseCall(score.name, None, _more_labels(score.total, is_settled))


def _more_labels(total: int, is_settled: Callable[[float], bool]) -> int | None:
    """The fewest that settle it. `is_settled` is told how many times larger the sample is."""
    more = bisect_left(range(MOST_LABELS), True, key=lambda more: is_settled((total + more) / total))
    return more if more < MOST_LABELS else None
