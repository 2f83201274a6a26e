"""How likely a backend's answer is to pass the checks, and to be right if it does.

A request is judged by the evidence that all share, and on top of that by its own key's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from math import sqrt
from random import Random
from typing import Literal, NamedTuple

from msgspec import Struct

from cache.recent import Recent
from routing.evidence import MAX_RATES, PRIOR_WEIGHT, Evidence, part_key
from routing.inputs import Profile, RequestFeatures
from routing.shape import Shape

BUILT_IN_PASS_PRIOR = 0.95
RETRY_DISCOUNT = 0.8
"""A prompt that one backend got wrong is likely hard: the first guess at how much less often the next is right."""
OPTIMISM = 0.5
JITTER = 0.25
"""A sampled rate is the estimate plus about OPTIMISM standard errors, give or take JITTER of one.

More than that would cost more in bad choices than it teaches.
"""
SECOND_CHANCE = 1 / 512
"""How often a local backend is taken to be always right, whatever its record. Each acceptance in a row doubles that."""
MAX_DOUBLINGS = 8
IDLE_HALF_LIFE_VERDICTS = 3000
IDLE_HALF_LIFE_SECONDS = 30 * 86400
MAX_SHARED_WEIGHT = 3 * PRIOR_WEIGHT
"""The most of a key's own outcomes that the shared rate is worth. Its prompts may be unlike those that were graded."""
LEAK_PRIOR_WEIGHT = 3.0
LEAK_HALF_LIFE = 500


class Observation(Struct, frozen=True, gc=False):
    """What some outcomes are evidence of."""

    about: Literal[
        "passing",
        "being_right",
        "agreeing",
        "confirming",
        "matching",
        "confirmed_matching",
        "serving",
        "delivering",
        "bearing_out",
    ]
    """Whether answers passed the checks; or, of those that did, whether they were accepted.

    The next four are of a panel of voters, which `check_set_id` then names: whether they agreed, whether a confirmer
    settled it when they did not, and whether an audit matched the one or the other.

    The last three are of a route's `target`: that answers went out; of those that got a verdict, whether it accepted
    them; and of those that the user's own checks passed, whether feedback or an audit bore that out.
    """
    backend: tuple[str, str]
    shape: Shape
    task: str | None
    check_set_id: str
    """Stands for the user's own checks that the answers had to pass. Empty if there were none."""
    is_retry: bool
    key: str | None = None
    """The only key whose traffic it steers. None if it is shared by all."""
    target: tuple[str, float] | None = None
    """For the last three: the route, and its `min_acceptance`."""

    @property
    def is_about_votes(self) -> bool:
        return self.about in ("agreeing", "confirming", "matching", "confirmed_matching")

    @property
    def is_verdict(self) -> bool:
        """A built-in check sees only form, so passing one says nothing of being right."""
        return self.about in ("being_right", "delivering") or (bool(self.check_set_id) and not self.is_about_votes)


class AcceptanceOdds(Struct, frozen=True, gc=False):
    passes: float
    right_if_passes: float
    passes_at_most: float
    """The most that `passes` could be, for all that built-in checks have shown."""
    verdicts: float

    @property
    def accepted(self) -> float:
        return self.passes * self.right_if_passes


class _Streak(NamedTuple):
    at: float
    """When its latest verdict came."""
    length: float
    """Acceptances since the last rejection."""


class _Scope:
    """What has been learned for everyone, or for one key. Each has its own clock and its own room."""

    def __init__(self) -> None:
        self.evidence = Evidence()
        self.verdicts = 0.0
        self.leaks: dict[str, tuple[float, float]] = {}
        """For each check set, over all backends: the wrong answers it let through, and those it stopped meanwhile."""
        self.streaks: Recent[Hashable, _Streak] = Recent(MAX_RATES)

    def age(self, now: float) -> float:
        return self.verdicts / IDLE_HALF_LIFE_VERDICTS + now / IDLE_HALF_LIFE_SECONDS


class Acceptance:
    def __init__(self) -> None:
        self._shared = _Scope()
        self._by_key: defaultdict[str, _Scope] = defaultdict(_Scope)
        self._estimated: Recent[Hashable, AcceptanceOdds] = Recent(MAX_RATES)
        """Since anything was last learned, by the minute: evidence takes weeks to fade."""

    def odds(
        self,
        profile: Profile,
        features: RequestFeatures,
        check_set_id: str,
        is_retry: bool,
        now: float,
        rng: Random | None = None,
    ) -> AcceptanceOdds:
        """With `rng`, the rates are sampled around their estimates, so that a little-known backend is tried too."""
        if rng:
            return self._odds(profile, features, check_set_id, is_retry, now, rng)
        backend, work = (
            (profile.identity, profile.prior_acceptance),
            (features.confined_to, features.shape, features.task),
        )
        asked = backend, work, check_set_id, is_retry, now // 60
        known = self._estimated.get(asked)
        return known or self._estimated.put(asked, self._odds(profile, features, check_set_id, is_retry, now, None))

    def _odds(
        self,
        profile: Profile,
        features: RequestFeatures,
        check_set_id: str,
        is_retry: bool,
        now: float,
        rng: Random | None,
    ) -> AcceptanceOdds:
        scopes, shape, task = self._scopes(features.confined_to), features.shape, features.task

        def learned(about: str, prior: float, retry_discount: float) -> tuple[float, float]:
            rate, count = _rate(scopes, (about, profile.identity, check_set_id, False), shape, task, prior, now)
            if not is_retry:
                return rate, count
            return _rate(scopes, (about, profile.identity, check_set_id, True), shape, task, rate * retry_discount, now)

        if check_set_id:
            passes, checked = learned("passing", profile.prior_acceptance, RETRY_DISCOUNT)
            wrong = _leak_ratio(scopes, check_set_id) * (1 - passes) / passes
            right, judged = learned("being_right", 1 - min(wrong, 0.9), 1.0)
            passes = _sampled(passes, checked, rng)
            return AcceptanceOdds(passes, _sampled(right, judged, rng), passes, checked)
        passes, checked = learned("passing", BUILT_IN_PASS_PRIOR, 1.0)
        right, judged = learned("being_right", profile.prior_acceptance, RETRY_DISCOUNT)
        right = _sampled(right, judged, rng)
        if rng and profile.local:
            part = part_key((profile.identity, is_retry), shape, task)
            latest = max(scope.streaks.get(part) or _Streak(0, 0) for scope in scopes)
            if rng.random() < SECOND_CHANCE * 2 ** min(latest.length, MAX_DOUBLINGS):
                right = 1.0
        return AcceptanceOdds(passes, right, min(passes + 2 * _standard_error(passes, checked), 1.0), judged)

    def learn(self, observation: Observation, good: float, count: float, now: float) -> None:
        self._estimated = Recent(MAX_RATES)
        scope = self._shared if observation.key is None else self._by_key[observation.key]
        if observation.about == "being_right":
            if observation.check_set_id:
                self._learn_leak(scope, observation, good, count, now)
            else:
                _learn_streak(scope, observation, good, count, now)
        subject = observation.about, observation.backend, observation.check_set_id, observation.is_retry
        scope.evidence.add(subject, observation.shape, observation.task, good, count, scope.age(now))
        scope.verdicts += max(count, 0) * observation.is_verdict

    def _scopes(self, key: str | None) -> list[_Scope]:
        return [self._shared, self._by_key[key]] if key is not None and key in self._by_key else [self._shared]

    def _learn_leak(self, scope: _Scope, observation: Observation, good: float, count: float, now: float) -> None:
        subject = "passing", observation.backend, observation.check_set_id, observation.is_retry
        passes, _ = _rate(self._scopes(observation.key), subject, observation.shape, observation.task, 0.8, now)
        let_through, stopped = scope.leaks.get(observation.check_set_id, (0.0, 0.0))
        kept = 0.5 ** (max(count, 0) / LEAK_HALF_LIFE)
        let_through, stopped = let_through * kept + count - good, stopped * kept + count * (1 - passes) / passes
        scope.leaks[observation.check_set_id] = max(let_through, 0.0), max(stopped, 0.0)


def _learn_streak(scope: _Scope, observation: Observation, good: float, count: float, now: float) -> None:
    part = part_key((observation.backend, observation.is_retry), observation.shape, observation.task)
    before = scope.streaks.get(part) or _Streak(0, 0)
    scope.streaks.put(part, _Streak(now, max(before.length + good, 0) if good >= count else 0.0))


def _rate(
    scopes: list[_Scope], subject: Hashable, shape: str, task: str | None, prior: float, now: float
) -> tuple[float, float]:
    """The shared rate is the prior of a key's own, and is worth the outcomes behind it, up to a limit."""
    rate, total = prior, 0.0
    for scope in scopes:
        weight = min(PRIOR_WEIGHT + total, MAX_SHARED_WEIGHT)
        rate, count = scope.evidence.rate(subject, shape, task, rate, scope.age(now), weight)
        total += count
    return rate, total


def _leak_ratio(scopes: list[_Scope], check_set_id: str) -> float:
    """The wrong answers that these checks let through, for each that they stop."""
    leaks = [scope.leaks.get(check_set_id, (0.0, 0.0)) for scope in scopes]
    return sum(let_through for let_through, _ in leaks) / (sum(stopped for _, stopped in leaks) + LEAK_PRIOR_WEIGHT)


def _standard_error(rate: float, count: float) -> float:
    return sqrt(rate * (1 - rate) / (count + PRIOR_WEIGHT))


def _sampled(rate: float, count: float, rng: Random | None) -> float:
    return min(max(rate + rng.gauss(OPTIMISM, JITTER) * _standard_error(rate, count), 0.01), 1.0) if rng else rate
