"""Where a request would go, and why. This is the JSON of `POST /stoker/explain`."""

from __future__ import annotations

from msgspec import Struct

from gateway.ledger.record import CandidateRecord, DecisionRecord, ExclusionRecord, copy_as
from gateway.pipeline.request import RequestContext
from routing.agreement_poll import Ask, Plan, next_step
from routing.decision import Decision


class VotePlan(Struct):
    """For a route with `strategy: agree`."""

    reference: str
    voters: list[str]
    """Cheapest first. Empty if it would not be put to the vote."""
    confirmer: str | None
    audit_chance: float
    obstacle: str | None
    """Why the reference cannot be asked."""

    @classmethod
    def of(cls, plan: Plan) -> VotePlan:
        voters, confirmer = [each.name for each in plan.panel.in_turn()], plan.panel.confirmer
        return cls(plan.reference.name, voters, confirmer.name if confirmer else None, plan.audit_chance, plan.obstacle)


class Explanation(Struct, omit_defaults=True):
    route: str
    strategy: str
    shape: str
    prompt_tokens: int
    backend: str | None
    """The first that would be asked."""
    reason: str
    rejection_cost_usd: float
    candidates: list[CandidateRecord]
    excluded: list[ExclusionRecord]
    agreement: VotePlan | None = None
    min_acceptance: float | None = None
    shown_tools: tuple[str, ...] | None = None
    """If its tools would be deferred, those that the model would get at first."""

    @classmethod
    def of(cls, request: RequestContext, decision: Decision, vote: Plan | None) -> Explanation:
        shown = copy_as(DecisionRecord, decision)
        backend, reason = shown.candidates[0].backend if shown.candidates else None, shown.reason
        if vote and isinstance(first := next_step(vote, ()), Ask):
            backend, reason = first.profiles[0].name, vote.reason if first.role == "voter" else first.reason
        return cls(
            route=request.destination.name,
            strategy=request.destination.route.strategy,
            shape=request.features.shape,
            prompt_tokens=request.features.prompt_tokens,
            backend=backend,
            reason=reason,
            rejection_cost_usd=shown.rejection_cost_usd,
            candidates=shown.candidates,
            excluded=shown.excluded,
            agreement=VotePlan.of(vote) if vote else None,
            min_acceptance=shown.min_acceptance,
            shown_tools=request.deferral.shown if request.deferral else None,
        )
