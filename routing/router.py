"""The decision: filter, estimate, and rank by the expected cost of an accepted answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from routing.acceptance import Acceptance, Lesson, Odds
from routing.config import RouteConfig
from routing.decision import Candidate, Decision, Exclusion
from routing.estimates import Estimates
from routing.filters import sift
from routing.inputs import Demand, Offer, Progress
from routing.ordering import best_opening, by_expected_cost, moved_up
from routing.shape import Shape
from routing.speed import Mean
from routing.trials import Trials

REJECTION_CALLS = 10
"""By default, a rejected answer costs as much as this many calls to the route's dearest backend."""
EXPLORING_REQUESTS = 50
"""How many requests after a verdict may go to a backend just to learn of it. Without verdicts, none does."""
FIRST_TRY = Progress()


class Router:
    """Holds what traffic has taught. `decide` only looks at it; `commit`, `learn` and `estimates.add` change it."""

    def __init__(self) -> None:
        self.estimates = Estimates()
        self._acceptance = Acceptance()
        self._trials = Trials()
        self._dearest_usd: defaultdict[tuple[str, Shape], Mean] = defaultdict(Mean)
        self._exploring_requests = 0

    def decide(
        self,
        route: RouteConfig,
        demand: Demand,
        offers: Sequence[Offer],
        now: float,
        progress: Progress = FIRST_TRY,
        rng: Random | None = None,
    ) -> Decision:
        """`now` is Unix time. Without `rng` nothing is explored, so the same inputs give the same decision."""
        left, excluded = sift(route, demand, offers)
        if not left:
            return Decision([], excluded, "no backend can serve this request")
        estimated = {offer.profile.name: self.estimates.candidate(route, demand, offer) for offer in offers}
        dearest = max(estimated.values(), key=lambda candidate: candidate.turn_usd)
        usual = self._dearest_usd[demand.route, demand.shape]
        rejection_usd = worth_usd = route.rejection_cost
        if rejection_usd is None or worth_usd is None:
            rejection_usd = REJECTION_CALLS * (usual.value if usual.count else dearest.turn_usd)
            worth_usd = max(rejection_usd, REJECTION_CALLS * dearest.turn_usd)  # a long prompt is as worth a retry

        # A conversation under way is left to what is known: chance would move it back and forth.
        rng = rng if self._exploring_requests and demand.turn == 1 else None
        attempts_left = route.max_attempts - progress.attempts
        has_next = len(left) > 1 and attempts_left > 1
        ranked = []
        for offer in left:
            candidate = estimated[offer.profile.name]
            odds = self._acceptance.odds(offer.profile, demand, route.gate, progress.was_rejected, now, rng)
            _price(candidate, odds, rejection_usd, has_next and _can_withdraw(route, demand, offer))
            if progress.was_rejected and candidate.cost_usd - candidate.guessed_usd > worth_usd * odds.accepted:
                excluded.append(Exclusion(candidate.backend, "worth", "another attempt would cost more than it gains"))
            else:
                ranked.append(candidate)

        reason = "it is the only backend that can serve this request" if ranked else "no further attempt is worthwhile"
        if len(ranked) > 1:
            ranked, reason = self._rank(route, demand, ranked, left, attempts_left, rejection_usd, now)
            ranked, overruled = self._overrule(route, demand, ranked, offers, estimated)
            reason = overruled or reason
        return Decision(ranked, excluded, reason, rejection_usd, dearest.backend, dearest.turn_usd)

    def commit(self, demand: Demand, decision: Decision) -> None:
        """A request's first decision is being acted on."""
        if decision.candidates:
            self._dearest_usd[demand.route, demand.shape].add(decision.dearest_usd)
            self._trials.note(demand, decision.candidates)
            self._exploring_requests = max(self._exploring_requests - 1, 0)

    def learn(self, lesson: Lesson, good: float, count: float, now: float, is_news: bool = True) -> None:
        self._acceptance.learn(lesson, good, count, now)
        if lesson.is_verdict and is_news:
            self._exploring_requests = EXPLORING_REQUESTS

    def _rank(
        self,
        route: RouteConfig,
        demand: Demand,
        candidates: list[Candidate],
        offers: Sequence[Offer],
        attempts_left: int,
        rejection_usd: float,
        now: float,
    ) -> tuple[list[Candidate], str]:
        if route.strategy == "ordered":
            return candidates, "it is listed first"
        ranked, reason = by_expected_cost(candidates)
        # Only the user's own checks reject so often that the attempts run out.
        if route.gate and len(ranked) > attempts_left and all(each.can_withdraw for each in ranked):
            profiles = {offer.profile.name: offer.profile for offer in offers}
            as_retries = [self._acceptance.odds(profiles[c.backend], demand, route.gate, True, now) for c in ranked]
            if (first := best_opening(ranked, as_retries, attempts_left, rejection_usd)) is not ranked[0]:
                reason = f"{ranked[0].backend} is not worth one of the {attempts_left} attempts that are left"
                ranked.sort(key=lambda candidate: candidate is not first)
        return ranked, reason

    def _overrule(
        self,
        route: RouteConfig,
        demand: Demand,
        ranked: list[Candidate],
        offers: Sequence[Offer],
        estimated: dict[str, Candidate],
    ) -> tuple[list[Candidate], str | None]:
        """What counts for more than the ranking, and the reason if it changed the first choice."""
        reason = None
        if route.strategy == "cost":
            unloaded = {offer.profile.name for offer in offers if offer.load_seconds}
            if trial := self._trials.due(demand, [ranked[0], *(c for c in ranked[1:] if c.backend not in unloaded)]):
                ranked.sort(key=lambda candidate: candidate is not trial)
                reason = "its speed is due to be measured"
        if (limit := route.max_first_token) is not None:
            first = ranked[0]
            ranked.sort(key=lambda candidate: candidate.first_token_seconds > limit)
            if ranked[0] is not first:
                reason = f"{first.backend} would take {first.first_token_seconds:.1f} s, more than max_first_token"
        if outgrown := [offer for offer in offers if offer.profile.name in demand.outgrown]:
            first, ranked = ranked[0], moved_up(ranked, outgrown, offers, estimated, route.strategy == "ordered")
            if ranked[0] is not first:
                reason = f"the conversation was stuck or rejected on {demand.outgrown[-1]}"
        return ranked, reason


def _can_withdraw(route: RouteConfig, demand: Demand, offer: Offer) -> bool:
    holds_calls = demand.tools and offer.profile.local
    return bool(route.checks) and (not demand.stream or route.hold_streams or holds_calls)


def _price(candidate: Candidate, odds: Odds, rejection_usd: float, can_withdraw: bool) -> None:
    """Dividing cost by acceptance alone would choose the cheapest model, however bad."""

    def expected(usd: float, passes: float) -> float:
        if can_withdraw:
            return usd / passes + rejection_usd * (1 - odds.right_if_passes)
        return usd + rejection_usd * (1 - passes * odds.right_if_passes)

    candidate.p_passes, candidate.p_accepted, candidate.verdicts = odds.passes, odds.accepted, round(odds.verdicts)
    candidate.can_withdraw = can_withdraw
    candidate.expected_usd = expected(candidate.turn_usd, odds.passes)
    candidate.evident_usd = expected(candidate.turn_usd - candidate.guessed_usd, odds.may_pass)
