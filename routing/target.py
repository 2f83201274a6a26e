"""`min_acceptance`: how much quality a request should buy, and whether each route is meeting its target.

Where every answer gets a verdict, the price of a wrong answer follows the delivered rate: it falls as the route gets
ahead of its target, and rises as it falls behind. Where only a sample does, a backend serves on proof.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import exp
from random import Random
from typing import Literal, NamedTuple

from msgspec import Struct

from routing.acceptance import Observation
from routing.config import RouteConfig
from routing.counts import Counts
from routing.decision import Candidate, Decision
from routing.deliveries import Deliveries, TaskDeliveries
from routing.inputs import BackendSnapshot, Profile, RequestFeatures
from routing.ordering import presumed_strength
from routing.proof import interval
from routing.samples import Samples
from routing.target_choice import Choice, Option, best_first, best_value, catching_up, cheapest_proven, share, trial

PRICE_STEP = 2.0
"""Each time the margin grows by this many answers, the price of a wrong one falls by a factor of e."""
MOST_STEPS = 5
LEVEL_FACTOR = 0.5
"""Level with the target, a wrong answer costs this much of its default price."""
SAFE_MARGIN = 2.0
"""In answers. Within it, on either side, an answer that cannot be replaced is chosen on proof alone."""
FEW_VERDICTS = 0.05
"""When recent verdicts weigh less, none is expected, and so nothing is tried just to learn of it."""


class Aim(NamedTuple):
    """Where a request's route and task stand against the target."""

    target: float
    margin: float
    """Accepted answers to spare. Negative if it is behind."""
    is_fully_judged: bool
    expects_verdicts: bool

    @property
    def price_factor(self) -> float:
        """On the default price of a wrong answer."""
        return _price_factor(self.margin) if self.is_fully_judged else 1.0

    @property
    def position(self) -> str:
        if abs(self.margin) < 1:
            return f"the route is level with {share(self.target)}"
        side = "ahead of" if self.margin > 0 else "behind"
        return f"the route is {abs(self.margin):.1f} accepted answers {side} {share(self.target)}"


class TargetRanking(NamedTuple):
    candidates: list[Candidate]
    reason: str
    risk: float
    """How far below the target the first one's answer may turn out. Zero unless its verdict is expected."""


class Standing(Struct, frozen=True):
    """Whether one task of a route is meeting its `min_acceptance`."""

    route: str
    task: str | None
    key: str | None
    """Null for the traffic of `admin` keys, and in a config without keys."""
    min_acceptance: float
    state: Literal["met", "unproven", "missed"]
    basis: Literal["delivered", "sample"]
    """Verdicts on the answers that went out, or where few get one, on the backends that have served lately."""
    interval: tuple[float, float]
    """Of its acceptance, at 90%."""


class Targets:
    def __init__(self) -> None:
        self._samples = Samples()
        self._deliveries: dict[tuple[str | None, str, float], Deliveries] = {}

    def aim(self, route: RouteConfig, features: RequestFeatures) -> Aim | None:
        if (target := route.min_acceptance) is None or features.service != "chat":
            return None
        if features.pinned or features.example:  # the route does not choose for these
            return None
        deliveries = self._deliveries.get((features.confined_to, features.route, target)) or Deliveries(target)
        own, checks = deliveries.of(features.task), route.check_set
        expects_verdicts = own.judged > FEW_VERDICTS or bool(checks.judges)
        return Aim(target, deliveries.margin(features.task), own.is_fully_judged(bool(checks.id)), expects_verdicts)

    def rank(
        self,
        aim: Aim,
        route: RouteConfig,
        features: RequestFeatures,
        candidates: list[Candidate],
        snapshots: Sequence[BackendSnapshot],
        usual_rejection_usd: float,
        rng: Random | None,
    ) -> TargetRanking:
        """For an answer that no check of the user's own could replace. The candidates get the figures that it used."""
        profiles = {snapshot.profile.name: snapshot.profile for snapshot in snapshots}
        options = [self._option(route, features, each, profiles[each.backend]) for each in candidates]
        for candidate, counts, *_ in options:
            candidate.verdicts, candidate.expected_usd = round(counts.total), candidate.turn_usd
            candidate.p_accepted = counts.rate if counts.total else candidate.p_accepted
        if route.strategy != "ordered":
            options.sort(
                key=lambda each: (each.candidate.turn_usd - each.candidate.guessed_usd, each.candidate.turn_usd)
            )
        if (limit := route.max_first_token) is not None:
            options.sort(key=lambda each: each.candidate.first_token_seconds > limit)
        first, reason = _choose(aim, route, options, usual_rejection_usd, rng)
        others = [option.candidate for option in best_first(options, aim.target) if option is not first]
        risk = max(aim.target - first.low, 0) if aim.is_fully_judged else 0.0
        return TargetRanking([first.candidate, *others], reason, risk)

    def commit(self, features: RequestFeatures, decision: Decision) -> None:
        if decision.min_acceptance:
            self._deliveries_of(features.confined_to, features.route, decision.min_acceptance).note_sent(decision.risk)

    def learn(self, observation: Observation, good: float, count: float, now: float) -> None:
        if observation.target is None:
            return self._samples.learn(observation, good, count)
        deliveries = self._deliveries_of(observation.key, *observation.target)
        if observation.about == "serving":
            return deliveries.note_served(observation, count, now)
        # What a check passes counts only as far as other verdicts, on that backend's answers, have borne it out.
        right = self._samples.right(observation).plus(1, 1, float("inf")).rate if observation.check_set_id else 1.0
        if observation.about == "bearing_out":
            return deliveries.correct(observation.task, good - count * right)
        return deliveries.note_verdicts(observation, good * right, count)

    def standings(self, routes: Mapping[str, RouteConfig], since: float = 0.0) -> Iterator[Standing]:
        """Of each task that has been served since then, under the target that its route has now."""
        for (key, name, target), deliveries in self._deliveries.items():
            if (route := routes.get(name)) is None or route.min_acceptance != target:
                continue
            for task, own in deliveries.tasks.items():
                if not own.served or own.at < since:
                    continue
                if own.is_fully_judged(bool(route.check_set.id)):
                    low, high = interval(*own.sample.counts)
                    is_missed = high < target and deliveries.margin(task) < 0
                    is_met = own.surplus >= 0 or low >= target
                    yield Standing(name, task, key, target, _state(is_met, is_missed), "delivered", (low, high))
                else:
                    low, high = self._mixed_interval(route, own)
                    yield Standing(name, task, key, target, _state(low >= target, high < target), "sample", (low, high))

    def _mixed_interval(self, route: RouteConfig, own: TaskDeliveries) -> tuple[float, float]:
        low = high = 0.0
        for like, answers in own.served.items():
            _, (its_low, its_high) = self._evidence(route, like)
            low, high = low + answers * its_low, high + answers * its_high
        served = sum(own.served.values())
        return low / served, high / served

    def _option(self, route: RouteConfig, features: RequestFeatures, candidate: Candidate, profile: Profile) -> Option:
        work = features.shape, features.task, route.check_set.id
        counts, ends = self._evidence(
            route, Observation("serving", profile.identity, *work, False, features.confined_to)
        )
        return Option(candidate, counts, *ends, (profile.prior_acceptance, *presumed_strength(profile, candidate)))

    def _evidence(self, route: RouteConfig, like: Observation) -> tuple[Counts, tuple[float, float]]:
        """An audit takes its judge to be right and never judges it, so that stands until other verdicts come."""
        counts = self._samples.accepted(like)
        if not counts.total and like.backend[0] in route.check_set.judges:
            return counts, (1.0, 1.0)
        return counts, interval(*counts, len(route.backends))

    def _deliveries_of(self, key: str | None, route: str, target: float) -> Deliveries:
        if (key, route, target) not in self._deliveries:
            self._deliveries[key, route, target] = Deliveries(target)
        return self._deliveries[key, route, target]


def _choose(
    aim: Aim, route: RouteConfig, options: list[Option], usual_rejection_usd: float, rng: Random | None
) -> Choice:
    if aim.is_fully_judged and aim.margin < -SAFE_MARGIN:
        return catching_up(options, aim.target, rng)
    if aim.is_fully_judged and aim.margin > SAFE_MARGIN:
        if route.strategy == "ordered":
            return Choice(options[0], f"{aim.position}, and it is listed first")
        limit = route.max_first_token
        prompt = [each for each in options if limit is None or each.candidate.first_token_seconds <= limit]
        option = best_value(prompt or options, usual_rejection_usd * _price_factor(aim.margin - SAFE_MARGIN))
        return Choice(option, f"{aim.position}, and a better backend is not worth its price")
    choice = cheapest_proven(options, aim.target)
    if rng and aim.expects_verdicts and not aim.is_fully_judged:
        return trial(options, choice.option, aim.target, rng) or choice
    return choice


def _price_factor(margin: float) -> float:
    return LEVEL_FACTOR * exp(min(-margin / PRICE_STEP, MOST_STEPS))


def _state(is_met: bool, is_missed: bool) -> Literal["met", "unproven", "missed"]:
    return "missed" if is_missed else "met" if is_met else "unproven"
