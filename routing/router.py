"""The decision: filter, estimate, and rank by the expected cost of an accepted answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from routing.acceptance import Acceptance, AcceptanceOdds, Observation
from routing.agreement import Agreement
from routing.config import RouteConfig
from routing.decision import Candidate, Decision, Exclusion
from routing.estimates import Estimates
from routing.filters import filter_backends
from routing.inputs import BackendSnapshot, RequestFeatures, RetryProgress
from routing.names import named
from routing.ordering import best_first_attempt, by_expected_cost, escalated, with_requested_first
from routing.routine_passes import RoutinePasses
from routing.shape import Shape
from routing.speed import Mean
from routing.speed_probes import SpeedProbes
from routing.target import Targets
from routing.withdrawal import can_withdraw, stream_hold

REJECTION_CALLS = 10
"""By default, a rejected answer costs as much as this many calls to the route's most expensive backend."""
EXPLORING_REQUESTS = 50
"""How many requests after a verdict may go to a backend just to learn of it. Without verdicts, none does."""
FIRST_TRY = RetryProgress()


class Router:
    """Ranks backends by what traffic has shown. `decide` changes nothing; `commit`, `learn` and `estimates.add` do."""

    def __init__(self) -> None:
        self.estimates = Estimates()
        self.agreement = Agreement()
        self.targets = Targets()
        self._acceptance = Acceptance()
        self._routine_passes = RoutinePasses()
        self._speed_probes = SpeedProbes()
        self._most_expensive_usd: defaultdict[tuple[str | None, str, Shape], Mean] = defaultdict(Mean)
        """By key too, so that one key's long prompts do not raise the price of another's wrong answers."""
        self._explorations_left: dict[str | None, int] = {}
        """For a key after its own verdicts, and under None for everyone after shared ones."""

    def decide(
        self,
        route: RouteConfig,
        features: RequestFeatures,
        snapshots: Sequence[BackendSnapshot],
        now: float,
        progress: RetryProgress = FIRST_TRY,
        rng: Random | None = None,
    ) -> Decision:
        """`now` is Unix time. Without `rng` nothing is explored, so the same inputs give the same decision."""
        eligible, excluded = filter_backends(route, features, snapshots)
        if not eligible:
            return Decision([], excluded, "no backend can serve this request")
        estimated = {
            snapshot.profile.name: self.estimates.candidate(route, features, snapshot) for snapshot in snapshots
        }
        most_expensive = max(estimated.values(), key=lambda candidate: candidate.turn_usd)
        usual = self._most_expensive_usd[features.confined_to, features.route, features.shape]
        # `rejection_usd` is the price of a wrong answer. `worth_usd` is what a right one is worth, which caps a retry.
        if route.rejection_cost is not None:
            rejection_usd = worth_usd = route.rejection_cost
        else:
            rejection_usd = REJECTION_CALLS * (usual.value if usual.count else most_expensive.turn_usd)
            # An unusually long prompt deserves a retry as much as a usual one does.
            worth_usd = max(rejection_usd, REJECTION_CALLS * most_expensive.turn_usd)
        usual_rejection_usd, not_worthwhile = rejection_usd, "another attempt would cost more than it gains"
        if (aim := self.targets.aim(route, features)) and route.check_set.id:
            rejection_usd *= aim.price_factor
            # With no answer in hand, the client would get an error, which no saving is worth.
            worth_usd *= aim.price_factor if progress.has_answer else max(aim.price_factor, 1)
            not_worthwhile = f"{aim.position}, so {not_worthwhile}"

        # Only a first turn explores. Later ones would be moved back and forth by chance, and lose their cache.
        first_turn_rng = rng if features.turn == 1 else None
        rng = first_turn_rng if self._exploring_for(features) else None
        attempts_left = route.max_attempts - progress.attempts
        requested = _requested(features, snapshots)
        worthwhile = []
        for snapshot in eligible:
            candidate = estimated[snapshot.profile.name]
            # Chance is no evidence, so it may not put another paid model before the one that was asked for.
            chance = rng if snapshot.profile.local or not requested else None
            odds = self._acceptance.odds(
                snapshot.profile, features, route.check_set.id, progress.was_rejected, now, chance
            )
            if progress.was_rejected and candidate.cost_usd - candidate.guessed_usd > worth_usd * odds.accepted:
                excluded.append(Exclusion(candidate.backend, "worth", not_worthwhile))
            else:
                worthwhile.append((candidate, odds))
        has_next = len(worthwhile) > 1 and attempts_left > 1
        for candidate, odds in worthwhile:
            candidate.hold = stream_hold(route, features, candidate.local, has_next)
            candidate.can_withdraw = has_next and can_withdraw(route, features, candidate.hold)
            _set_expected_cost(candidate, odds, rejection_usd)
        ranked = [candidate for candidate, _ in worthwhile]

        reason = "it is the only backend that can serve this request" if ranked else "no further attempt is worthwhile"
        risk = 0.0
        can_correct = bool(route.check_set.id) and (progress.was_rejected or any(c.can_withdraw for c in ranked))
        if aim and ranked and not (can_correct and aim.is_fully_judged):
            chance = None if progress.attempts else first_turn_rng
            ranked, reason, risk = self.targets.rank(
                aim, route, features, ranked, eligible, usual_rejection_usd, chance
            )
            ranked, overruled = _escalate(route, features, ranked, snapshots, estimated)
            reason = overruled or reason
        elif len(ranked) > 1:
            ranked, reason = self._rank(route, features, ranked, eligible, attempts_left, rejection_usd, now)
            ranked, overruled = self._overrule(route, features, ranked, snapshots, estimated, requested)
            reason = (overruled or reason) + (f"; {aim.position}" if aim else "")
        baseline = most_expensive.backend, most_expensive.turn_usd
        return Decision(ranked, excluded, reason, rejection_usd, *baseline, aim.target if aim else None, risk)

    def commit(self, features: RequestFeatures, decision: Decision) -> None:
        """A request's first decision is being acted on."""
        if decision.candidates:
            self._most_expensive_usd[features.confined_to, features.route, features.shape].add(
                decision.most_expensive_usd
            )
            self._speed_probes.note(features, decision.candidates)
            self.targets.commit(features, decision)
            for key in self._exploring_for(features):
                self._explorations_left[key] -= 1

    def learn(self, observation: Observation, good: float, count: float, now: float, is_recent: bool = True) -> None:
        if observation.is_about_votes:
            self.agreement.learn(observation, good, count)
            return
        for due_good, due_count in self._routine_passes.due(observation, good, count):
            self.targets.learn(observation, due_good, due_count, now)
            if not observation.target:
                self._acceptance.learn(observation, due_good, due_count, now)
        if is_recent and not observation.target and observation.is_verdict:
            self._explorations_left[observation.key] = EXPLORING_REQUESTS

    def _exploring_for(self, features: RequestFeatures) -> set[str | None]:
        if not self._explorations_left:
            return set()
        return {key for key in (None, features.confined_to) if self._explorations_left.get(key)}

    def _rank(
        self,
        route: RouteConfig,
        features: RequestFeatures,
        candidates: list[Candidate],
        snapshots: Sequence[BackendSnapshot],
        attempts_left: int,
        rejection_usd: float,
        now: float,
    ) -> tuple[list[Candidate], str]:
        if route.strategy == "ordered":
            return candidates, "it is listed first of those that can serve"
        ranked, reason = by_expected_cost(candidates)
        # With more candidates than attempts, the cheapest may not deserve one. That matters only where a check gives
        # verdicts: checks of form seldom reject.
        has_verdict_checks = bool(route.check_set.id)
        if has_verdict_checks and len(ranked) > attempts_left and all(each.can_withdraw for each in ranked):
            profiles = {snapshot.profile.name: snapshot.profile for snapshot in snapshots}
            as_retries = [
                self._acceptance.odds(profiles[c.backend], features, route.check_set.id, True, now) for c in ranked
            ]
            if (first := best_first_attempt(ranked, as_retries, attempts_left, rejection_usd)) is not ranked[0]:
                reason = f"{ranked[0].backend} is not worth one of the {attempts_left} attempts that are left"
                ranked.sort(key=lambda candidate: candidate is not first)
        return ranked, reason

    def _overrule(
        self,
        route: RouteConfig,
        features: RequestFeatures,
        ranked: list[Candidate],
        snapshots: Sequence[BackendSnapshot],
        estimated: dict[str, Candidate],
        requested: set[str],
    ) -> tuple[list[Candidate], str | None]:
        """What counts for more than the ranking, and the reason if it changed the first choice."""
        reason = None
        if route.strategy == "cost":
            if asked_for := next((each for each in ranked if each.backend in requested), None):
                first, ranked = ranked[0], with_requested_first(ranked, asked_for)
                reason = None if ranked[0] is first else "it is the model that was asked for"
            unloaded = {snapshot.profile.name for snapshot in snapshots if snapshot.load_seconds}
            loaded = [ranked[0], *(other for other in ranked[1:] if other.backend not in unloaded)]
            if probed := self._speed_probes.due(features, loaded):
                ranked.sort(key=lambda candidate: candidate is not probed)
                reason = "its speed is due to be measured"
        if (limit := route.max_first_token) is not None:
            first = ranked[0]
            ranked.sort(key=lambda candidate: candidate.first_token_seconds > limit)
            if ranked[0] is not first:
                reason = f"{first.backend} would take {first.first_token_seconds:.1f} s, more than max_first_token"
        ranked, why_escalated = _escalate(route, features, ranked, snapshots, estimated)
        return ranked, why_escalated or reason


def _escalate(
    route: RouteConfig,
    features: RequestFeatures,
    ranked: list[Candidate],
    snapshots: Sequence[BackendSnapshot],
    estimated: dict[str, Candidate],
) -> tuple[list[Candidate], str | None]:
    if escalated_from := [snapshot for snapshot in snapshots if snapshot.profile.name in features.escalated_from]:
        first = ranked[0]
        ranked = escalated(ranked, escalated_from, snapshots, estimated, route.strategy == "ordered")
        if ranked[0] is not first:
            return ranked, f"the conversation was stuck or rejected on {features.escalated_from[-1]}"
    return ranked, None


def _requested(features: RequestFeatures, snapshots: Sequence[BackendSnapshot]) -> set[str]:
    """The backends, other than local ones, that have the model which the client asked for."""
    if features.requested_model == features.route or all(snapshot.profile.local for snapshot in snapshots):
        return set()
    profiles = named([snapshot.profile for snapshot in snapshots], features.requested_model)
    return {profile.name for profile in profiles if not profile.local}


def _set_expected_cost(candidate: Candidate, odds: AcceptanceOdds, rejection_usd: float) -> None:
    """The cost of the attempts that it takes, plus the price of a wrong answer times the chance that one gets out.

    An answer that can be withdrawn is tried until it passes. One that cannot is tried once, and goes out as it is.
    """

    def expected(usd: float, passes: float) -> float:
        if candidate.can_withdraw:
            return usd / passes + rejection_usd * (1 - odds.right_if_passes)
        return usd + rejection_usd * (1 - passes * odds.right_if_passes)

    candidate.p_passes, candidate.p_accepted, candidate.verdicts = odds.passes, odds.accepted, round(odds.verdicts)
    candidate.expected_usd = expected(candidate.turn_usd, odds.passes)
    candidate.optimistic_usd = expected(candidate.turn_usd - candidate.guessed_usd, odds.passes_at_most)
