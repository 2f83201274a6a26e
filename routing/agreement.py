"""`strategy: agree`: whether a request is put to the vote, by whom, and with what chance of an audit."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from random import Random

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from cache.recent import Recent
from routing.acceptance import Observation
from routing.agreement_audits import (
    audit_chance,
    confirmed_audit_chance,
    least_audit_chance,
    least_confirmed_audit_chance,
)
from routing.agreement_kinds import Kind
from routing.agreement_poll import Plan
from routing.agreement_voters import Panel, panel_of, reference_of, strongest_first
from routing.config import RouteConfig
from routing.counts import Counts
from routing.decision import Decision
from routing.evidence import MAX_RATES
from routing.inputs import BackendSnapshot, Profile, RequestFeatures
from routing.shape import LONG_CONTEXT_TOKENS

LEAST_AGREEMENT = 0.1
"""Below this, even free voters are not worth the wait."""
TRIAL_VOTES = 30
"""Until there are this many, voting has the benefit of the doubt."""
LEAST_VOTES = 10
"""Before a confirmer is paid for, and before the voters that a user named are given up."""
PROBE_SPEND, MOST_PROBES = 0.01, 0.05
"""Where voting does not pay, a sample is still voted on: at this share of the spend, and of the requests at most."""
VOTES_HALF_LIFE = 50
AUDITS_HALF_LIFE = 2000
"""In answers that voters agreed on, so that a guarantee needs fresh audits for as long as it is relied on."""


@dataclass(slots=True)
class _Evidence:
    """Of one panel: on one task, or on all."""

    agreeing: Counts = field(default_factory=Counts)
    confirming: Counts = field(default_factory=Counts)
    matching: Counts = field(default_factory=Counts)
    confirmed_matching: Counts = field(default_factory=Counts)
    agreed: float = 0.0
    planned: int = 0
    """Votes begun by this process. Those of a batch's first wave would otherwise all be audited as the first."""


class Agreement:
    """`plan` changes nothing; `commit` and `learn` do. A key that is not `admin` has only its own evidence."""

    def __init__(self) -> None:
        self._evidence: Recent[Hashable, _Evidence] = Recent(MAX_RATES)

    def plan(
        self,
        route: RouteConfig,
        features: RequestFeatures,
        kind: Kind,
        snapshots: Sequence[BackendSnapshot],
        decision: Decision,
        rng: Random | None = None,
    ) -> Plan:
        """`decision` says who can and may serve. Without `rng`, nothing is audited or probed but for certain."""
        costs = {each.backend: each.turn_usd - each.guessed_usd for each in decision.candidates}
        profiles = [snapshot.profile for snapshot in snapshots]
        chatting = [snapshot.profile for snapshot in snapshots if snapshot.serves in (None, "chat")]
        reference = reference_of(route, profiles if route.reference else chatting or profiles)
        able = [profile for profile in profiles if profile.name in costs]
        panel = panel_of(route, reference, able, features.tools)
        direct = Plan(
            reference=reference,
            reason="",
            obstacle=next((each.reason for each in decision.excluded if each.backend == reference.name), None),
            stand_ins=tuple(profile for profile in strongest_first(able) if profile is not reference),
            max_stand_ins=route.max_attempts - (reference.name in costs),
        )
        if reason := _reason_against(features, kind, panel):
            return replace(direct, reason=reason)

        panel_id = _panel_id(features.route, kind, reference, panel)
        whole, part = (self._evidence.get(key) or _Evidence() for key in _keys(panel_id, features))

        def price(*voters: Profile) -> float:
            """As a share of the reference's."""
            usd = costs.get(reference.name)
            return sum(costs[voter.name] for voter in voters) / usd if usd else 0.0

        def is_probed(share: float) -> bool:
            return rng is not None and share < 1 and rng.random() < PROBE_SPEND / max(share, PROBE_SPEND / MOST_PROBES)

        voters_price, reason = price(*panel.in_turn()[:2]), "two voters that agree spare the reference"
        spared = 1 - least_audit_chance(part.matching, part.agreeing, route.min_match)
        is_on_trial = route.voters and part.agreeing.total < LEAST_VOTES
        if not (is_on_trial or _pays(part.agreeing, voters_price, spared)):
            if not is_probed(voters_price):
                return replace(direct, reason=_why_it_does_not_pay(part.agreeing, voters_price, spared))
            reason = "voting does not pay on this traffic, but a sample shows whether that has changed"
        if panel.confirmer:
            share, spared = (
                price(panel.confirmer),
                min(spared, 1 - least_confirmed_audit_chance(whole.confirmed_matching)),
            )
            has_a_chance = part.agreeing.total >= LEAST_VOTES and part.agreeing.interval[0] > LEAST_AGREEMENT
            if not (has_a_chance and (_pays(part.confirming, share, spared) or is_probed(share))):
                panel = replace(panel, confirmer=None)
        voted = replace(direct, reason=reason, panel=panel, panel_id=panel_id)
        return voted if voted.obstacle else _with_audits(voted, whole, part, route.min_match, rng)

    def commit(self, features: RequestFeatures, plan: Plan) -> None:
        """The plan is being acted on."""
        if plan.panel_id:
            self._kept(_keys(plan.panel_id, features)[0]).planned += 1

    def learn(self, observation: Observation, good: float, count: float) -> None:
        whole = observation.key, observation.check_set_id
        for evidence in (self._kept(whole), self._kept((*whole, observation.task))):
            if observation.about == "matching":
                evidence.matching = evidence.matching.plus(good, count)
            elif observation.about == "confirmed_matching":
                evidence.confirmed_matching = evidence.confirmed_matching.plus(good, count)
            elif observation.about == "confirming":
                evidence.confirming = evidence.confirming.faded(count / VOTES_HALF_LIFE).plus(good, count)
            else:
                evidence.agreeing = evidence.agreeing.faded(count / VOTES_HALF_LIFE).plus(good, count)
                evidence.matching = evidence.matching.faded(good / AUDITS_HALF_LIFE)
                evidence.confirmed_matching = evidence.confirmed_matching.faded(good / AUDITS_HALF_LIFE)
                evidence.agreed += good

    def _kept(self, key: Hashable) -> _Evidence:
        return self._evidence.put(key, self._evidence.get(key) or _Evidence())


def _with_audits(plan: Plan, whole: _Evidence, part: _Evidence, min_match: float | None, rng: Random | None) -> Plan:
    number = max(whole.agreed, whole.planned) + 1
    chance = audit_chance(number, whole.matching, part.matching, part.agreeing, min_match)
    confirmed = max(chance, confirmed_audit_chance(whole.confirmed_matching, part.agreeing, min_match))
    return replace(plan, audit_chance=chance, confirmed_audit_chance=confirmed, draw=rng.random() if rng else 1.0)


def _reason_against(features: RequestFeatures, kind: Kind, panel: Panel) -> str | None:
    """What rules a vote out, whatever has been learned."""
    voters = [profile.name for profile in panel.seated()]
    if features.service != "chat":
        return "only chat answers can be compared"
    if features.choices > 1:
        return "several answers were asked for"
    if len(voters) < 2:
        return "there are not two different models, cheap enough and able, to vote"
    if kind == "agent turn" and features.prompt_tokens >= LONG_CONTEXT_TOKENS:
        return "it is a long agent turn, which the reference would have to read later in any case"
    if features.is_conversation and not set(voters).isdisjoint(features.escalated_from):
        return "the conversation was stuck or rejected on a voter"
    return None


def _pays(settling: Counts, price: float, spared: float) -> bool:
    """Whether asking settles enough requests to be worth its price. `spared` is the share that is not then audited."""
    rate = settling.rate if settling.total >= TRIAL_VOTES else settling.interval[1]
    return rate * spared > max(price, LEAST_AGREEMENT)


def _why_it_does_not_pay(agreeing: Counts, price: float, spared: float) -> str:
    if price >= 1:
        return "two voters would cost as much as the reference"
    if _pays(agreeing, price, 1.0):
        return f"voting does not pay on this traffic: {1 - spared:.0%} of agreed answers would need an audit"
    return f"voting does not pay on this traffic: voters agree on {agreeing.rate:.0%}, at {price:.0%} of the price"


def _panel_id(route: str, kind: Kind, reference: Profile, panel: Panel) -> str:
    voters = sorted(profile.model for profile in panel.seated())
    return xxh3_64_hexdigest(repr((route, kind, reference.model, voters)).encode())


def _keys(panel_id: str, features: RequestFeatures) -> tuple[Hashable, Hashable]:
    """Of the evidence on all tasks, and on this one."""
    return (features.confined_to, panel_id), (features.confined_to, panel_id, features.task)
