"""What another policy would have done to recorded traffic, by the same router that serves."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from gateway.billing import bill_for
from gateway.failures import Failure
from gateway.ledger.observations import observed
from gateway.ledger.record import AttemptRecord, Record, copy_as
from gateway.policy import Destination, Policy
from gateway.views.replay_backends import ReplayedBackends
from gateway.views.replay_votes import gave_the_served_answer, vote_stands
from routing.agreement_voters import reference_of, strongest_first
from routing.decision import Candidate, ExclusionReason
from routing.inputs import BackendSnapshot, Profile, RequestFeatures, RetryProgress
from routing.price import Usage
from routing.router import Router
from routing.speed import Timing


class Outcome(Struct):
    cost_usd: float = 0.0
    accepted: float = 0.0
    """Verdicts where there are any, and else the chance of one that accepts."""
    unserved: int = 0
    answers: dict[str, float] = field(default_factory=dict)
    """By backend."""


class Replay(Struct):
    """The JSON of `stoker replay --json`."""

    requests: int = 0
    unfinished: int = 0
    """Other requests, which failed or were cancelled. With no answer to compare, they count on neither side."""
    moved: int = 0
    """Requests whose first backend would be another."""
    recorded: Outcome = field(default_factory=Outcome)
    estimated: Outcome = field(default_factory=Outcome)
    without_verdicts: list[str] = field(default_factory=list)
    """Backends that would answer, whose acceptance is only their prior."""
    accepted_by_vote: int = 0
    """Recorded answers whose only verdict is that models agreed, or that the reference gave them."""
    unknown_votes: int = 0
    """Requests that this policy's voters never saw. They are counted as if the reference alone had answered."""


class _Route(NamedTuple):
    """Where this policy sends one key's requests for one model."""

    destination: Destination
    is_local_only: bool
    judges: set[str]


class Replayer:
    """Requests are taken in order, so the router knows at each only what had been learned by then."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._router = Router()
        self._backends = ReplayedBackends(policy)
        self._keys = {key.name: key for key in policy.config.keys}
        self._with_verdicts: set[str] = set()
        self._route = cache(self._find_route)

    def run(self, records: Iterable[Record]) -> Replay:
        replay = Replay()
        for record in records:
            if record.features and record.attempts and not record.is_refresh:
                features = copy_as(RequestFeatures, record.features)
                if record.example:
                    self._spend_as_recorded(record)
                elif record.status == "ok":
                    self._replay(record, features, replay)
                else:
                    replay.unfinished += 1
                    self._spend_as_recorded(record)
                self._learn(record, features)
        replay.without_verdicts = [name for name in replay.estimated.answers if name not in self._with_verdicts]
        return replay

    def _replay(self, record: Record, features: RequestFeatures, replay: Replay) -> None:
        replay.requests += 1
        route = self._route(features.route, record.key)
        steps, judges = (self._steps(record, features, route), route.judges) if route else ([], set())
        prior = record.decision.candidates if record.decision else []
        chance = next((each.p_accepted for each in prior if each.backend == record.backend), 0.0)
        accepted = record.verdict == "accepted" if record.verdict else chance
        _add(replay.recorded, record.backend, 1.0, record.cost_usd, accepted)
        replay.accepted_by_vote += record.verdict_source in ("agreement", "reference")
        if route and steps and (destination := route.destination).route.strategy == "agree":
            reference = reference_of(destination.route, destination.profiles)
            able = [snapshot.profile for _, snapshot in steps]
            if vote_stands(record, destination.route, reference, able):
                _add(replay.estimated, record.backend, 1.0, self._repeat(record, judges), accepted)
                return
            replay.unknown_votes += 1
            alone = reference if reference in able else strongest_first(able)[0]
            steps = [steps[able.index(alone)]]

        replay.estimated.unserved += not steps
        replay.moved += not steps or steps[0][0].backend != record.attempts[0].backend
        reach = 1.0
        for position, (candidate, snapshot) in enumerate(steps):
            cost_usd, passes, right = self._attempt(record, candidate, snapshot, accepted, judges)
            ends_here = 1.0 if position == len(steps) - 1 else passes
            _add(replay.estimated, candidate.backend, reach * ends_here, reach * cost_usd, reach * right)
            self._backends.spend(record, snapshot.profile, reach * cost_usd)
            if reach * ends_here >= 0.5:
                self._backends.note_answer(record, candidate.backend)
            reach *= 1 - passes

    def _repeat(self, record: Record, judges: set[str]) -> float:
        """Spends on all of its calls again, at this policy's prices."""
        total_usd = 0.0
        for made in record.attempts:
            profile = self._policy.profiles[made.backend]
            cost_usd = _repriced(profile, made, record.at, judges)
            self._backends.spend(record, profile, cost_usd)
            total_usd += cost_usd
        return total_usd

    def _find_route(self, name: str, key_name: str | None) -> _Route | None:
        """None if this policy would refuse the request."""
        key = self._keys.get(key_name or "")
        try:
            destination = self._policy.resolve(name, key)
        except Failure:
            return None
        judges = {judge for check in destination.route.built_checks for judge in check.backends}
        return _Route(destination, bool(key and key.local_only), judges)

    def _steps(self, record: Record, features: RequestFeatures, to: _Route) -> list[tuple[Candidate, BackendSnapshot]]:
        """The backends to try in turn, if each one's answer were rejected. For a vote, all that could."""
        destination, route = to.destination, to.destination.route
        features = replace(features, route=destination.name, local_only=features.local_only or to.is_local_only)
        snapshots = self._backends.snapshots(record, features, destination.profiles)
        steps: list[tuple[Candidate, BackendSnapshot]] = []
        while len(steps) < route.max_attempts:
            progress = RetryProgress(len(steps), bool(steps), bool(steps))
            decision = self._router.decide(route, features, snapshots, record.at, progress)
            if not steps:
                self._router.commit(features, decision)
            if not decision.candidates:
                break
            if route.strategy == "agree":
                able = {each.backend: each for each in decision.candidates}
                return [(able[each.profile.name], each) for each in snapshots if each.profile.name in able]
            best = decision.candidates[0]
            position = route.backends.index(best.backend)
            steps.append((best, snapshots[position]))
            if not best.can_withdraw or _passed_at_once(record, snapshots[position].profile):
                break
            snapshots[position] = replace(snapshots[position], exclusion=ExclusionReason("tried", "rejected"))
        return steps

    def _attempt(
        self, record: Record, candidate: Candidate, snapshot: BackendSnapshot, accepted: float, judges: set[str]
    ) -> tuple[float, float, float]:
        """Its cost, and its chances of passing and of being accepted. What really happened there is not guessed at."""
        profile = snapshot.profile
        for made in record.attempts:
            if (made.backend, made.model) == profile.identity and made.outcome != "cancelled":
                cost_usd = _repriced(profile, made, record.at, judges)
                if made is record.answer or made.outcome == "rejected":
                    return cost_usd, float(made.outcome == "ok"), accepted * (made is record.answer)
                if (is_same := gave_the_served_answer(record, made.backend)) is not None:
                    # Another answer than a wrong one may be wrong too.
                    return cost_usd, 1.0, accepted if is_same else (1 - accepted) * candidate.p_accepted
        output = candidate.output_tokens if record.usage.completion_tokens is None else record.usage.completion_tokens
        usage = Usage(snapshot.prompt_tokens, output, snapshot.cached_tokens, snapshot.write_tokens)
        return profile.price.cost_usd(usage, candidate.seconds), candidate.p_passes, candidate.p_accepted

    def _learn(self, record: Record, features: RequestFeatures) -> None:
        for observation, (good, count) in observed([record]).items():
            self._router.learn(observation, good, count, record.at)
            if observation.is_verdict:
                self._with_verdicts.add(observation.backend[0])
        for made in record.attempts:
            profile, usage = self._policy.profiles.get(made.backend), made.usage
            if profile and profile.model == made.model and made.outcome in ("ok", "rejected"):
                uncached = (usage.prompt_tokens or 0) - (usage.cached_tokens or 0)
                timing = Timing(
                    uncached, usage.completion_tokens or 0, made.seconds, made.engine_seconds, made.first_token_seconds
                )
                self._router.estimates.add(profile, features, timing, record.at)

    def _spend_as_recorded(self, record: Record) -> None:
        for made in record.attempts:
            if profile := self._policy.profiles.get(made.backend):
                self._backends.spend(record, profile, made.cost_usd)


def _passed_at_once(record: Record, profile: Profile) -> bool:
    """Then no later step would be reached, and ranking them is most of a replay's work."""
    made = next((each for each in record.attempts if (each.backend, each.model) == profile.identity), None)
    return made is not None and made is record.answer and made.outcome == "ok"


def _repriced(profile: Profile, made: AttemptRecord, at: float, judges: set[str]) -> float:
    by_time_usd = profile.price.cost_usd(Usage(), made.engine_seconds)
    cost_usd = bill_for(profile, made, at).usd if profile.price.tiers else by_time_usd
    audits_usd = sum(audit.cost_usd for audit in made.model_calls if audit.backend in judges)
    return 0.0 if made.outcome == "failed" and not made.cost_usd else cost_usd + audits_usd


def _add(outcome: Outcome, backend: str | None, answers: float, cost_usd: float, accepted: float) -> None:
    outcome.cost_usd += cost_usd
    outcome.accepted += accepted
    if backend and answers:
        outcome.answers[backend] = outcome.answers.get(backend, 0.0) + answers
