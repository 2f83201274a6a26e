"""Putting priced candidates in order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise, takewhile
from math import inf

from routing.acceptance import AcceptanceOdds
from routing.decision import Candidate
from routing.evidence import PRIOR_WEIGHT
from routing.inputs import BackendSnapshot, Profile
from routing.price import Usage

CLEARLY = 0.05
"""A difference in acceptance that outweighs price as a sign of which model is the stronger."""
_TYPICAL = Usage(1000, 200)


def by_expected_cost(candidates: list[Candidate]) -> tuple[list[Candidate], str]:
    """Cheapest first, except that a paid backend beats a local one only on evidence or the user's own figures."""
    local = sorted((c for c in candidates if c.local), key=lambda c: c.expected_usd)
    paid = sorted((c for c in candidates if not c.local), key=lambda c: c.expected_usd)
    ranked = []
    while local and paid:
        ranked.append((paid if paid[0].expected_usd < min(c.optimistic_usd for c in local) else local).pop(0))
    ranked += local + paid
    if ranked[0].expected_usd > min(candidate.expected_usd for candidate in ranked):
        return ranked, "local comes first: no evidence or setting of yours makes a paid backend better"
    return ranked, "it has the lowest expected cost for an accepted answer"


def with_requested_first(ranked: list[Candidate], requested: Candidate) -> list[Candidate]:
    """Of the backends that are not local, the one that the client asked for leads, unless evidence favours another."""

    def may_stay_ahead(other: Candidate) -> bool:
        is_proven = other.verdicts >= PRIOR_WEIGHT and other.p_accepted >= requested.p_accepted - CLEARLY
        is_better = requested.verdicts > 0 and other.p_accepted > requested.p_accepted + CLEARLY
        return other is not requested and (other.local or is_proven or is_better)

    ahead = list(takewhile(may_stay_ahead, ranked))
    return [*ahead, requested, *(other for other in ranked[len(ahead) :] if other is not requested)]


def best_first_attempt(
    ranked: list[Candidate], as_retries: list[AcceptanceOdds], attempts: int, rejection_usd: float
) -> Candidate:
    """With fewer attempts than candidates, a cheap long shot may not be worth the attempt that it uses up."""

    def expected(candidate: Candidate, passes: float, accepted: float, after_usd: float) -> float:
        usd = candidate.turn_usd - candidate.guessed_usd
        return usd + rejection_usd * (passes - accepted) + (1 - passes) * after_usd

    # From the last candidate up. `below_usd[n]` is the least that the candidates below can cost, given n attempts.
    below_usd, best, best_usd = [rejection_usd] * attempts, ranked[0], inf
    for candidate, odds in zip(reversed(ranked), reversed(as_retries), strict=True):
        if (usd := expected(candidate, candidate.p_passes, candidate.p_accepted, below_usd[-1])) <= best_usd:
            best, best_usd = candidate, usd
        below_usd[1:] = [
            min(without, expected(candidate, odds.passes, odds.accepted, after))
            for after, without in pairwise(below_usd)
        ]
    return best


def escalated(
    ranked: list[Candidate],
    escalated_from: list[BackendSnapshot],
    snapshots: Sequence[BackendSnapshot],
    estimated: dict[str, Candidate],
    as_listed: bool,
) -> list[Candidate]:
    """First the backends that are stronger than all that the conversation has left. With none, the order stands."""
    by_name = {snapshot.profile.name: snapshot for snapshot in snapshots}
    listed = [candidate.backend for candidate in ranked]

    def is_above(one: BackendSnapshot, other: BackendSnapshot) -> bool:
        name, others_name = one.profile.name, other.profile.name
        if as_listed and others_name in listed:
            return listed.index(name) > listed.index(others_name)
        accepted, others = estimated[name].p_accepted, estimated[others_name].p_accepted
        if others and abs(accepted - others) > CLEARLY:
            return accepted > others
        return presumed_strength(one.profile, estimated[name]) > presumed_strength(
            other.profile, estimated[others_name]
        )

    return sorted(
        ranked, key=lambda candidate: -sum(is_above(by_name[candidate.backend], each) for each in escalated_from)
    )


def presumed_strength(profile: Profile, candidate: Candidate) -> tuple[bool, float]:
    """Without evidence, a more expensive or slower model is taken for a stronger one."""
    return not profile.local, profile.price.cost_usd(_TYPICAL, candidate.seconds - candidate.first_token_seconds)
