"""The decision: filter, estimate, and rank by the expected cost of an accepted answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from routing.config import RouteConfig
from routing.decision import Candidate, Decision
from routing.estimates import Estimates
from routing.filters import sift
from routing.inputs import Demand, Offer
from routing.shape import Shape
from routing.speed import Mean
from routing.trials import Trials

REJECTION_CALLS = 10
"""By default, a rejected answer costs as much as this many calls to the route's dearest backend."""


class Router:
    """Holds what traffic has taught. `decide` only looks at it; `commit` and `estimates.add` change it."""

    def __init__(self) -> None:
        self.estimates = Estimates()
        self._trials = Trials()
        self._dearest_usd: defaultdict[tuple[str, Shape], Mean] = defaultdict(Mean)

    def decide(self, route: RouteConfig, demand: Demand, offers: Sequence[Offer]) -> Decision:
        left, excluded = sift(route, demand, offers)
        if not left:
            return Decision([], excluded, "no backend can serve this request")
        estimated = {offer.profile.name: self.estimates.candidate(route, demand, offer) for offer in offers}
        dearest_usd = max([candidate.turn_usd for candidate in estimated.values()])
        rejection_usd = route.rejection_cost
        if rejection_usd is None:
            usual = self._dearest_usd[demand.route, demand.shape]
            rejection_usd = REJECTION_CALLS * (usual.value if usual.count else dearest_usd)

        ranked = []
        for offer in left:
            candidate = estimated[offer.profile.name]
            candidate.p_accepted = offer.profile.prior_acceptance
            candidate.expected_usd = candidate.turn_usd + rejection_usd * (1 - candidate.p_accepted)
            ranked.append(candidate)

        reason = "it is the only backend that can serve this request"
        if len(ranked) > 1:
            ranked, reason = self._order(route, demand, ranked, left)
        return Decision(ranked, excluded, reason, rejection_usd, dearest_usd)

    def commit(self, demand: Demand, decision: Decision) -> None:
        """The decision is being acted on."""
        if decision.candidates:
            self._dearest_usd[demand.route, demand.shape].add(decision.dearest_usd)
            self._trials.note(demand, decision.candidates)

    def _order(
        self, route: RouteConfig, demand: Demand, ranked: list[Candidate], offers: list[Offer]
    ) -> tuple[list[Candidate], str]:
        reason = "it is listed first"
        if route.strategy == "cost":
            ranked, reason = _by_expected_cost(ranked)
            unloaded = {offer.profile.name for offer in offers if offer.load_seconds}
            if trial := self._trials.due(demand, [ranked[0], *(c for c in ranked[1:] if c.backend not in unloaded)]):
                ranked.sort(key=lambda candidate: candidate is not trial)
                reason = "its speed is due to be measured"
        if (limit := route.max_first_token) is not None:
            first = ranked[0]
            ranked.sort(key=lambda candidate: candidate.first_token_seconds > limit)
            if ranked[0] is not first:
                reason = f"{first.backend} would take {first.first_token_seconds:.1f} s, more than max_first_token"
        return ranked, reason


def _by_expected_cost(candidates: list[Candidate]) -> tuple[list[Candidate], str]:
    """Cheapest first, except that the default `per_hour` alone never sends a request away from a local backend."""
    local = sorted((c for c in candidates if c.local), key=lambda c: c.expected_usd)
    paid = sorted((c for c in candidates if not c.local), key=lambda c: c.expected_usd)
    ranked = []
    while local and paid:
        local_usd = min(candidate.expected_usd - candidate.guessed_usd for candidate in local)
        ranked.append((paid if paid[0].expected_usd < local_usd else local).pop(0))
    ranked += local + paid
    if ranked[0].expected_usd > min(candidate.expected_usd for candidate in ranked):
        return ranked, "local comes first: only the default per_hour makes a paid backend look cheaper"
    return ranked, "it has the lowest expected cost for an accepted answer"
