"""What `strategy: agree` would have served, worked out from answers that have been paid for already."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from gateway.commands.eval.trials import Answered
from gateway.policy import Destination
from routing.agreement_poll import Ask, Ballot, Plan, Role, next_step
from routing.agreement_voters import panel_of, reference_of, strongest_first
from routing.inputs import Profile
from routing.votes import agree


class Polled(Struct, frozen=True):
    backend: str
    """Whose answer would have been served."""
    voters: tuple[str, ...]
    has_agreed: bool
    cost_usd: float
    seconds: float


def poll(route: Destination, answers: Mapping[str, Answered], has_tools: bool, may_confirm: bool) -> Polled | None:
    """On one example, without an audit. None if the reference did not answer it."""
    reference = reference_of(route.route, route.profiles)
    if reference.name not in answers:
        return None
    able = [profile for profile in route.profiles if profile.name in answers]
    panel = panel_of(route.route, reference, able, has_tools)
    plan = Plan(
        reference=reference,
        reason="",
        panel=panel if may_confirm else replace(panel, confirmer=None),
        stand_ins=tuple(profile for profile in strongest_first(able) if profile is not reference),
    )
    ballots, seconds = list[Ballot](), 0.0
    while isinstance(step := next_step(plan, ballots), Ask):
        ballots += [_ballot(profile, step.role, answers) for profile in step.profiles]
        seconds += max(answers[profile.name].seconds for profile in step.profiles)
    return Polled(
        step.backend or reference.name,
        tuple(ballot.backend for ballot in ballots if ballot.role in ("voter", "confirmer")),
        step.outcome == "agreed",
        sum(answers[ballot.backend].cost_usd for ballot in ballots),
        seconds,
    )


def _ballot(profile: Profile, role: Role, answers: Mapping[str, Answered]) -> Ballot:
    answer = answers[profile.name]
    if answer.abstained:
        return Ballot(profile, role, abstained=answer.abstained)
    alike = (at for at, other in enumerate(answers.values()) if agree(other.vote, answer.vote))
    return Ballot(profile, role, next(alike, None))
