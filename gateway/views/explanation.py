"""Where a request would go, and why. This is the JSON of `POST /stoker/explain`."""

from __future__ import annotations

from msgspec import Struct

from gateway.ledger.record import CandidateRecord, DecisionRecord, ExclusionRecord, copy_as
from gateway.pipeline.request import RequestContext
from routing.decision import Decision


class Explanation(Struct):
    route: str
    strategy: str
    shape: str
    prompt_tokens: int
    backend: str | None
    reason: str
    rejection_cost_usd: float
    candidates: list[CandidateRecord]
    excluded: list[ExclusionRecord]

    @classmethod
    def of(cls, request: RequestContext, decision: Decision) -> Explanation:
        shown = copy_as(DecisionRecord, decision)
        return cls(
            route=request.destination.name,
            strategy=request.destination.route.strategy,
            shape=request.features.shape,
            prompt_tokens=request.features.prompt_tokens,
            backend=shown.candidates[0].backend if shown.candidates else None,
            reason=shown.reason,
            rejection_cost_usd=shown.rejection_cost_usd,
            candidates=shown.candidates,
            excluded=shown.excluded,
        )
