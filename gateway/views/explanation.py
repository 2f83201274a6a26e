"""Where a request would go, and why. This is the JSON of `POST /stoker/explain`."""

from __future__ import annotations

from msgspec import Struct

from gateway.pipeline.exchange import Exchange
from routing.decision import Candidate, Decision, Exclusion
from routing.shape import Shape


class Explanation(Struct):
    route: str
    strategy: str
    shape: Shape
    prompt_tokens: int
    backend: str | None
    reason: str
    rejection_cost_usd: float
    candidates: list[Candidate]
    excluded: list[Exclusion]

    @classmethod
    def of(cls, exchange: Exchange, decision: Decision) -> Explanation:
        return cls(
            exchange.destination.name,
            exchange.destination.route.strategy,
            exchange.demand.shape,
            exchange.demand.prompt_tokens,
            decision.candidates[0].backend if decision.candidates else None,
            decision.reason,
            decision.rejection_cost_usd,
            decision.candidates,
            decision.excluded,
        )
