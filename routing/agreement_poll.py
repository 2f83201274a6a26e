"""One request's vote: given its plan and the ballots so far, whom to ask next, or whose answer to serve."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Literal

from msgspec import Struct

from routing.agreement_voters import Panel, list_price, model_of
from routing.inputs import Profile

Role = Literal["voter", "confirmer", "reference", "stand_in"]
Abstention = Literal["failed", "rejected", "cut_off", "unreadable"]
Outcome = Literal["agreed", "audited", "disagreed", "direct", "unconfirmed"]


class Plan(Struct, frozen=True, kw_only=True):
    """All that is settled before anyone is asked."""

    reference: Profile
    reason: str
    panel: Panel = Panel()
    """Empty if the request goes straight to the reference."""
    panel_id: str = ""
    obstacle: str | None = None
    """Why the reference cannot be asked."""
    stand_ins: tuple[Profile, ...] = ()
    """Those that may answer in its place, strongest first."""
    max_stand_ins: int = 1
    audit_chance: float = 0.0
    """That the reference is asked even if voters agree."""
    confirmed_audit_chance: float = 0.0
    """The same, if it took the confirmer."""
    draw: float = 1.0
    """From 0 to 1. There is an audit if its chance is at least this."""


class Ballot(Struct, frozen=True):
    profile: Profile
    role: Role
    choice: int | None = None
    """Equal for answers that agree."""
    abstained: Abstention | None = None
    is_sent: bool = False
    """It has begun to reach the client, so nothing can replace it."""
    cause: str = ""
    """The kind of failure, if it failed. It is stored, so it is never an upstream's own words."""

    @property
    def backend(self) -> str:
        return self.profile.name

    @property
    def can_be_served(self) -> bool:
        return self.is_sent or self.abstained not in ("failed", "rejected")


class Ask(Struct, frozen=True):
    """Ask these, all at once."""

    profiles: tuple[Profile, ...]
    role: Role
    reason: str
    is_held: bool = True
    """Otherwise a stream goes out as it comes."""


class Conclusion(Struct, frozen=True):
    backend: str | None
    """Whose answer is served. None if nobody gave one."""
    outcome: Outcome
    reason: str
    audit_chance: float = 0.0
    matched: bool | None = None


def next_step(plan: Plan, ballots: Sequence[Ballot]) -> Ask | Conclusion:
    reference = next((ballot for ballot in ballots if ballot.role == "reference"), None)
    if pair := _agreeing(plan.panel, ballots):
        return _after_agreement(plan, pair, reference)
    if all(ballot.role == "voter" for ballot in ballots) and (ask := _next_voters(plan.panel, ballots)):
        return ask
    was_voted_on = any(ballot.role == "voter" for ballot in ballots)
    reason = "no two voters agreed" if was_voted_on else plan.reason
    if reference is None and not plan.obstacle:
        return Ask((plan.reference,), "reference", f"it is the reference, and {reason}", is_held=False)
    if reference and reference.can_be_served:
        return Conclusion(reference.backend, "disagreed" if was_voted_on else "direct", reason)
    return _without_reference(plan, ballots, f"{reason}, and {_why_not(plan, reference)}")


def _agreeing(panel: Panel, ballots: Sequence[Ballot]) -> tuple[Ballot, Ballot] | None:
    """Two different models with one answer. The second is the one to serve."""
    votes = [ballot for ballot in ballots if ballot.choice is not None and ballot.role != "reference"]
    for first, second in combinations(votes, 2):
        counts = second.role != "confirmer" or first is _leader(panel, ballots)
        if counts and first.choice == second.choice and model_of(first.profile) != model_of(second.profile):
            is_stronger = second.role == "voter" and list_price(first.profile) > list_price(second.profile)
            return (second, first) if is_stronger else (first, second)
    return None


def _failed(ballots: Sequence[Ballot]) -> list[str]:
    return [ballot.backend for ballot in ballots if ballot.role == "voter" and ballot.abstained == "failed"]


def _leader(panel: Panel, ballots: Sequence[Ballot]) -> Ballot | None:
    """The most expensive voter's."""
    return next((ballot for ballot in ballots if [ballot.profile] == panel.seated(_failed(ballots))[-1:]), None)


def _next_voters(panel: Panel, ballots: Sequence[Ballot]) -> Ask | None:
    """Only as many as agreement still needs, so asking them at once wastes nothing."""
    asked = {ballot.backend for ballot in ballots}
    waiting = [profile for profile in panel.in_turn(_failed(ballots)) if profile.name not in asked]
    needed = 1 if any(ballot.choice is not None for ballot in ballots) else 2
    if len(waiting) >= needed:
        return Ask(tuple(waiting[:needed]), "voter", "it is a voter")
    leader = _leader(panel, ballots)
    if panel.confirmer and panel.confirmer.name not in asked and leader and leader.choice is not None:
        return Ask((panel.confirmer,), "confirmer", f"it may confirm {leader.backend}")
    return None


def _after_agreement(plan: Plan, pair: tuple[Ballot, Ballot], reference: Ballot | None) -> Ask | Conclusion:
    """An audit has been paid for, so its answer is the one that is served."""
    first, second = pair
    reason = f"{first.backend} and {second.backend} agreed"
    if plan.obstacle or (reference and reference.abstained not in (None, "unreadable")) or second.role == "stand_in":
        return Conclusion(second.backend, "agreed", f"{reason}, and {_why_not(plan, reference)}")
    chance = plan.confirmed_audit_chance if second.role == "confirmer" else plan.audit_chance
    if chance < plan.draw:
        return Conclusion(second.backend, "agreed", reason, chance)
    if reference is None:
        return Ask((plan.reference,), "reference", f"{reason}, and it audits a sample")
    matched = reference.choice == second.choice
    reason += f", and an audit found that the reference {'did too' if matched else 'did not'}"
    return Conclusion(reference.backend, "audited", reason, chance, matched)


def _without_reference(plan: Plan, ballots: Sequence[Ballot], reason: str) -> Ask | Conclusion:
    """The strongest answer that can be had, and failing that the strongest that was rejected."""
    by_name = {ballot.backend: ballot for ballot in ballots}
    may_ask = sum(ballot.role == "stand_in" for ballot in ballots) < plan.max_stand_ins
    for profile in plan.stand_ins:
        if (ballot := by_name.get(profile.name)) and ballot.can_be_served:
            return Conclusion(ballot.backend, "unconfirmed", reason)
        if ballot is None and may_ask:
            return Ask((profile,), "stand_in", f"it is the strongest that is left: {reason}", is_held=False)
    answered = {ballot.backend for ballot in ballots if ballot.abstained != "failed"}
    best = next((each.name for each in (plan.reference, *plan.stand_ins) if each.name in answered), None)
    return Conclusion(best, "unconfirmed", reason)


def _why_not(plan: Plan, reference: Ballot | None) -> str:
    if reference is None:
        return f"the reference cannot be asked: {plan.obstacle}"
    if reference.abstained == "failed":
        return "the reference gave no answer" + (f": {reference.cause}" if reference.cause else "")
    return f"the reference's answer was {'cut off' if reference.abstained == 'cut_off' else 'rejected'}"
