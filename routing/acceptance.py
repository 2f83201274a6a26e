"""How likely a backend's answer is to pass the checks, and to be right if it does."""

from __future__ import annotations

from math import sqrt
from random import Random
from typing import Literal

from msgspec import Struct

from routing.evidence import PRIOR_WEIGHT, Evidence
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
LEAK_PRIOR_WEIGHT = 3.0
LEAK_HALF_LIFE = 500


class Observation(Struct, frozen=True, gc=False):
    """What some outcomes are evidence of."""

    about: Literal["passing", "being_right"]
    """Whether answers passed the checks; or, of those that did, whether they were accepted."""
    backend: tuple[str, str]
    shape: Shape
    task: str | None
    check_set_id: str
    """Stands for the user's own checks that the answers had to pass. Empty if there were none."""
    is_retry: bool

    @property
    def is_verdict(self) -> bool:
        """A built-in check sees only form, so passing one says nothing of being right."""
        return self.about == "being_right" or bool(self.check_set_id)


class AcceptanceOdds(Struct, frozen=True, gc=False):
    passes: float
    right_if_passes: float
    passes_at_most: float
    """The most that `passes` could be, for all that built-in checks have shown."""
    verdicts: float

    @property
    def accepted(self) -> float:
        return self.passes * self.right_if_passes


class Acceptance:
    def __init__(self) -> None:
        self._evidence = Evidence()
        self._verdicts = 0.0
        self._leaks: dict[str, tuple[float, float]] = {}
        """For each check set, over all backends: the wrong answers it let through, and those it stopped meanwhile."""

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
        age = self._age(now)

        def learned(about: str, prior: float, retry_discount: float) -> tuple[float, float]:
            rate, count = self._evidence.rate(
                (about, profile.identity, check_set_id, False), features.shape, features.task, prior, age
            )
            if not is_retry:
                return rate, count
            return self._evidence.rate(
                (about, profile.identity, check_set_id, True), features.shape, features.task, rate * retry_discount, age
            )

        if check_set_id:
            passes, checked = learned("passing", profile.prior_acceptance, RETRY_DISCOUNT)
            let_through, stopped = self._leaks.get(check_set_id, (0.0, 0.0))
            wrong = let_through / (stopped + LEAK_PRIOR_WEIGHT) * (1 - passes) / passes
            right, judged = learned("being_right", 1 - min(wrong, 0.9), 1.0)
            passes = _sampled(passes, checked, rng)
            return AcceptanceOdds(passes, _sampled(right, judged, rng), passes, checked)
        passes, checked = learned("passing", BUILT_IN_PASS_PRIOR, 1.0)
        right, judged = learned("being_right", profile.prior_acceptance, RETRY_DISCOUNT)
        right = _sampled(right, judged, rng)
        if rng and profile.local:
            streak = self._evidence.streak(
                ("being_right", profile.identity, check_set_id, is_retry), features.shape, features.task
            )
            if rng.random() < SECOND_CHANCE * 2 ** min(streak, MAX_DOUBLINGS):
                right = 1.0
        return AcceptanceOdds(passes, right, min(passes + 2 * _standard_error(passes, checked), 1.0), judged)

    def learn(self, observation: Observation, good: float, count: float, now: float) -> None:
        age = self._age(now)
        if observation.check_set_id and observation.about == "being_right":
            subject = "passing", observation.backend, observation.check_set_id, observation.is_retry
            passes, _ = self._evidence.rate(subject, observation.shape, observation.task, 0.8, age)
            let_through, stopped = self._leaks.get(observation.check_set_id, (0.0, 0.0))
            kept = 0.5 ** (max(count, 0) / LEAK_HALF_LIFE)
            let_through, stopped = let_through * kept + count - good, stopped * kept + count * (1 - passes) / passes
            self._leaks[observation.check_set_id] = max(let_through, 0.0), max(stopped, 0.0)
        subject = observation.about, observation.backend, observation.check_set_id, observation.is_retry
        self._evidence.add(subject, observation.shape, observation.task, good, count, age)
        self._verdicts += max(count, 0) * observation.is_verdict

    def _age(self, now: float) -> float:
        return self._verdicts / IDLE_HALF_LIFE_VERDICTS + now / IDLE_HALF_LIFE_SECONDS


def _standard_error(rate: float, count: float) -> float:
    return sqrt(rate * (1 - rate) / (count + PRIOR_WEIGHT))


def _sampled(rate: float, count: float, rng: Random | None) -> float:
    return min(max(rate + rng.gauss(OPTIMISM, JITTER) * _standard_error(rate, count), 0.01), 1.0) if rng else rate
