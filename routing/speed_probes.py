"""Speed probes: now and then, letting a local runner-up serve, since it may have become the faster."""

from __future__ import annotations

from collections import Counter

from routing.decision import Candidate
from routing.inputs import RequestFeatures
from routing.ordering import CLEARLY
from routing.shape import Shape

FIRST_PROBES = 3
"""A new backend gets this many, each after being passed over as many times: one measurement may be a fluke."""
REPROBE_AFTER = 10
PROBE_SHARE = 0.05
"""Later probes wait until their extra cost is this small a part of what was spent since the last."""


class SpeedProbes:
    def __init__(self) -> None:
        self._passed_over: Counter[tuple[str, Shape, str]] = Counter()
        self._served: Counter[tuple[str, Shape, str]] = Counter()

    def due(self, features: RequestFeatures, ranked: list[Candidate]) -> Candidate | None:
        leader = ranked[0]
        if features.is_conversation or not (leader.local and leader.measured):
            return None
        for other in ranked[1:]:
            if other.local and other.p_accepted >= leader.p_accepted - CLEARLY:
                key = features.route, features.shape, other.backend
                waited, is_new = self._passed_over[key], self._served[key] < FIRST_PROBES
                is_cheap_enough = other.cost_usd - leader.cost_usd <= PROBE_SHARE * waited * leader.cost_usd
                if (is_new and waited >= FIRST_PROBES) or (is_cheap_enough and waited >= REPROBE_AFTER):
                    return other
        return None

    def note(self, features: RequestFeatures, ranked: list[Candidate]) -> None:
        self._passed_over[features.route, features.shape, ranked[0].backend] = 0
        self._served[features.route, features.shape, ranked[0].backend] += 1
        for other in ranked[1:]:
            self._passed_over[features.route, features.shape, other.backend] += 1
