"""Now and then, letting a local runner-up serve: a speed that is never measured can never be found to be better."""

from __future__ import annotations

from collections import Counter

from routing.decision import Candidate
from routing.inputs import Demand
from routing.ordering import CLEARLY
from routing.shape import Shape

FIRST_TRIALS = 3
"""A new backend gets this many, each after being passed over as many times: one measurement may be a fluke."""
RETRIAL_AFTER = 10
TRIAL_SHARE = 0.05
"""Later trials wait until their extra cost is this small a part of what was spent since the last."""


class Trials:
    def __init__(self) -> None:
        self._passed_over: Counter[tuple[str, Shape, str]] = Counter()
        self._served: Counter[tuple[str, Shape, str]] = Counter()

    def due(self, demand: Demand, ranked: list[Candidate]) -> Candidate | None:
        leader = ranked[0]
        if demand.is_conversation or not (leader.local and leader.measured):
            return None
        for other in ranked[1:]:
            if other.local and other.p_accepted >= leader.p_accepted - CLEARLY:
                key = demand.route, demand.shape, other.backend
                waited, is_new = self._passed_over[key], self._served[key] < FIRST_TRIALS
                is_cheap_enough = other.cost_usd - leader.cost_usd <= TRIAL_SHARE * waited * leader.cost_usd
                if (is_new and waited >= FIRST_TRIALS) or (is_cheap_enough and waited >= RETRIAL_AFTER):
                    return other
        return None

    def note(self, demand: Demand, ranked: list[Candidate]) -> None:
        self._passed_over[demand.route, demand.shape, ranked[0].backend] = 0
        self._served[demand.route, demand.shape, ranked[0].backend] += 1
        for other in ranked[1:]:
            self._passed_over[demand.route, demand.shape, other.backend] += 1
