"""What another policy would have done to recorded traffic, by the same router that serves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import cast

from msgspec import Struct, field
from msgspec.structs import replace

from backends.cloud.price_table import listing
from gateway.failures import Failure
from gateway.ledger.observations import observed
from gateway.ledger.periods import Budget
from gateway.ledger.record import AttemptRecord, CapabilitiesRecord, Record, copy_as
from gateway.ledger.totals import DAY_SECONDS
from gateway.pipeline.charges import bill_for
from gateway.policy import Destination, Policy
from gateway.views.replay_votes import gave_the_served_answer, vote_stands
from routing.agreement_voters import reference_of, strongest_first
from routing.decision import Candidate, ExclusionReason
from routing.inputs import BackendSnapshot, Profile, RequestFeatures, RetryProgress, Service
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


class Replayer:
    """Requests are taken in order, so the router knows at each only what had been learned by then."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._router = Router()
        self._keys = {key.name: key for key in policy.config.keys}
        self._last_backends: dict[object, str] = {}
        self._used: set[str] = set()
        self._spent_usd: dict[tuple[Budget, int], float] = {}
        self._verdicts: Counter[str] = Counter()
        self._stated = {name: self._stated_capabilities(profile) for name, profile in policy.profiles.items()}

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
        replay.without_verdicts = [name for name in replay.estimated.answers if not self._verdicts[name]]
        return replay

    def _replay(self, record: Record, features: RequestFeatures, replay: Replay) -> None:
        replay.requests += 1
        try:
            destination = self._policy.resolve(features.route, self._keys.get(record.key or ""))
            steps = self._steps(record, features, destination)
            judges = {judge for check in destination.route.built_checks for judge in check.backends}
            is_voting = destination.route.strategy == "agree"
        except Failure:
            steps, judges, is_voting = [], set(), False
        prior = record.decision.candidates if record.decision else []
        chance = next((each.p_accepted for each in prior if each.backend == record.backend), 0.0)
        accepted = record.verdict == "accepted" if record.verdict else chance
        _add(replay.recorded, record.backend, 1.0, record.cost_usd, accepted)
        replay.accepted_by_vote += record.verdict_source in ("agreement", "reference")
        if is_voting and steps:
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
            self._spend(record, snapshot.profile, reach * cost_usd)
            if reach * ends_here >= 0.5:
                self._last_backends[record.conversation] = candidate.backend
                self._used.add(candidate.backend)
            reach *= 1 - passes

    def _repeat(self, record: Record, judges: set[str]) -> float:
        """Spends on all of its calls again, at this policy's prices."""
        total_usd = 0.0
        for made in record.attempts:
            profile = self._policy.profiles[made.backend]
            cost_usd = _repriced(profile, made, record.at, judges)
            self._spend(record, profile, cost_usd)
            total_usd += cost_usd
        return total_usd

    def _steps(
        self, record: Record, features: RequestFeatures, destination: Destination
    ) -> list[tuple[Candidate, BackendSnapshot]]:
        """The backends to try in turn, if each one's answer were rejected. For a vote, all that could."""
        key, route = self._keys.get(record.key or ""), destination.route
        features = replace(
            features, route=destination.name, local_only=features.local_only or bool(key and key.local_only)
        )
        snapshots = {profile.name: self._snapshot(record, features, profile) for profile in destination.profiles}
        steps: list[tuple[Candidate, BackendSnapshot]] = []
        while len(steps) < route.max_attempts:
            decision = self._router.decide(
                route,
                features,
                list(snapshots.values()),
                record.at,
                RetryProgress(len(steps), bool(steps), bool(steps)),
            )
            if not steps:
                self._router.commit(features, decision)
            if not decision.candidates:
                break
            if route.strategy == "agree":
                able = {each.backend: each for each in decision.candidates}
                return [(able[name], snapshot) for name, snapshot in snapshots.items() if name in able]
            best = decision.candidates[0]
            steps.append((best, snapshots[best.backend]))
            snapshots[best.backend] = replace(snapshots[best.backend], exclusion=ExclusionReason("tried", "rejected"))
            if not best.can_withdraw or _passed_at_once(record, snapshots[best.backend].profile):
                break
        return steps

    def _snapshot(self, record: Record, features: RequestFeatures, profile: Profile) -> BackendSnapshot:
        stated, seen = self._stated[profile.name], record.capabilities.get(profile.name)
        seen = seen if seen and seen.model == profile.model else stated
        tokens = record.usage.prompt_tokens or features.prompt_tokens
        warm = min(record.usage.cached_tokens or round(tokens * features.reused_share), tokens)
        rules, last_backend = self._policy.cache_rules[profile.name], self._last_backends.get(record.conversation)
        warm *= warm >= rules.minimum_tokens
        cached = warm if last_backend == profile.name or (last_backend is None and profile.name in self._used) else 0
        day = int(record.at // DAY_SECONDS)
        left = (
            budget.usd - self._spent_usd.get((budget, budget.first_day(day)), 0.0) for budget in self._budgets(record)
        )
        return BackendSnapshot(
            profile=profile,
            prompt_tokens=tokens,
            serves=cast(Service | None, stated.serves or seen.serves),
            context=stated.context or seen.context,
            tools=seen.tools if stated.tools is None else stated.tools,
            images=seen.images if stated.images is None else stated.images,
            budget_left_usd=min(left, default=None),
            cached_tokens=cached,
            write_tokens=tokens - cached if warm and rules.charges_writes else 0,
            warm_tokens=warm,
        )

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
            self._verdicts[observation.backend[0]] += observation.is_verdict
        for made in record.attempts:
            profile, usage = self._policy.profiles.get(made.backend), made.usage
            if profile and profile.model == made.model and made.outcome in ("ok", "rejected"):
                uncached = (usage.prompt_tokens or 0) - (usage.cached_tokens or 0)
                timing = Timing(
                    uncached, usage.completion_tokens or 0, made.seconds, made.engine_seconds, made.first_token_seconds
                )
                self._router.estimates.add(profile, features, timing, record.at)

    def _spend(self, record: Record, profile: Profile, usd: float) -> None:
        for budget in self._budgets(record) if profile.is_billed else ():
            period = budget, budget.first_day(int(record.at // DAY_SECONDS))
            self._spent_usd[period] = self._spent_usd.get(period, 0.0) + usd

    def _spend_as_recorded(self, record: Record) -> None:
        for made in record.attempts:
            if profile := self._policy.profiles.get(made.backend):
                self._spend(record, profile, made.cost_usd)

    def _budgets(self, record: Record) -> tuple[Budget, ...]:
        return self._policy.budgets_for(self._keys.get(record.key or ""))

    def _stated_capabilities(self, profile: Profile) -> CapabilitiesRecord:
        config = self._policy.config.backends[profile.name]
        listed = listing(profile.model) if config.is_cloud else None
        context, serves = (listed.context, listed.serves) if listed else (None, None)
        return CapabilitiesRecord(
            profile.model, config.serves or serves, config.context or context, config.tools, config.images
        )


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
