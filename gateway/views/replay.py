"""What another policy would have done to recorded traffic, by the same router that serves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from backends.cloud.price_table import listing
from gateway.failures import Failure
from gateway.ledger.budgets import Cap
from gateway.ledger.lessons import taught
from gateway.ledger.record import Able, Record
from gateway.ledger.totals import DAY_SECONDS
from gateway.policy import Destination, Policy
from routing.decision import Candidate
from routing.inputs import Demand, Offer, Profile, Progress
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
    moved: int = 0
    """Requests whose first backend would be another."""
    recorded: Outcome = field(default_factory=Outcome)
    estimated: Outcome = field(default_factory=Outcome)
    without_verdicts: list[str] = field(default_factory=list)
    """Backends that would answer, whose acceptance is only their prior."""


class Replayer:
    """Requests are taken in order, so the router knows at each only what had been learned by then."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._router = Router()
        self._keys = {key.name: key for key in policy.config.keys}
        self._homes: dict[object, str] = {}
        self._used: set[str] = set()
        self._spent_usd: dict[tuple[Cap, int], float] = {}
        self._verdicts: Counter[str] = Counter()
        self._stated = {name: self._stated_abilities(profile) for name, profile in policy.profiles.items()}

    def run(self, records: Iterable[Record]) -> Replay:
        replay = Replay()
        for record in records:
            if record.demand and record.attempts and not record.is_errand:
                self._replay(record, record.demand, replay)
                self._learn(record, record.demand)
        replay.without_verdicts = [name for name in replay.estimated.answers if not self._verdicts[name]]
        return replay

    def _replay(self, record: Record, demand: Demand, replay: Replay) -> None:
        replay.requests += 1
        try:
            destination = self._policy.resolve(demand.route, self._keys.get(record.key or ""))
            steps = self._steps(record, demand, destination)
            judges = {check.audit for check in destination.route.checks if not isinstance(check, str)}
        except Failure:
            steps, judges = [], set()
        prior = record.decision.candidates if record.decision else []
        chance = next((each.p_accepted for each in prior if each.backend == record.backend), 0.0)
        accepted = record.verdict == "accepted" if record.verdict else chance * (record.status == "ok")
        _add(replay.recorded, record.backend, 1.0, record.cost_usd, accepted)

        replay.estimated.unserved += not steps
        replay.moved += not steps or steps[0][0].backend != record.attempts[0].backend
        reach = 1.0
        for position, (candidate, offer) in enumerate(steps):
            cost_usd, passes, right = self._attempt(record, candidate, offer, accepted, judges)
            ends_here = 1.0 if position == len(steps) - 1 else passes
            _add(replay.estimated, candidate.backend, reach * ends_here, reach * cost_usd, reach * right)
            for cap in self._caps(record) if offer.profile.is_billed else ():
                period = cap, cap.first_day(int(record.at // DAY_SECONDS))
                self._spent_usd[period] = self._spent_usd.get(period, 0.0) + reach * cost_usd
            if reach * ends_here >= 0.5:
                self._homes[record.conversation] = candidate.backend
                self._used.add(candidate.backend)
            reach *= 1 - passes

    def _steps(self, record: Record, demand: Demand, destination: Destination) -> list[tuple[Candidate, Offer]]:
        """The backends that would be tried in turn, if each one's answer were rejected."""
        key, route = self._keys.get(record.key or ""), destination.route
        demand = replace(demand, route=destination.name, local_only=demand.local_only or bool(key and key.local_only))
        offers = {profile.name: self._offer(record, demand, profile) for profile in destination.profiles}
        steps: list[tuple[Candidate, Offer]] = []
        while len(steps) < route.max_attempts:
            decision = self._router.decide(
                route, demand, list(offers.values()), record.at, Progress(len(steps), bool(steps))
            )
            if not steps:
                self._router.commit(demand, decision)
            if not decision.candidates:
                break
            best = decision.candidates[0]
            steps.append((best, offers[best.backend]))
            offers[best.backend] = replace(offers[best.backend], objection=("tried", "rejected"))
            if not best.can_withdraw:
                break
        return steps

    def _offer(self, record: Record, demand: Demand, profile: Profile) -> Offer:
        stated, seen = self._stated[profile.name], record.abilities.get(profile.name)
        seen = seen if seen and seen.model == profile.model else stated
        tokens = record.usage.prompt_tokens or demand.prompt_tokens
        warm = min(record.usage.cached_tokens or round(tokens * demand.reused_share), tokens)
        rules, home = self._policy.cache_rules[profile.name], self._homes.get(record.conversation)
        warm *= warm >= rules.minimum_tokens
        cached = warm if home == profile.name or (home is None and profile.name in self._used) else 0
        day = int(record.at // DAY_SECONDS)
        left = (cap.usd - self._spent_usd.get((cap, cap.first_day(day)), 0.0) for cap in self._caps(record))
        return Offer(
            profile,
            tokens,
            stated.serves or seen.serves,
            stated.context or seen.context,
            seen.tools if stated.tools is None else stated.tools,
            seen.images if stated.images is None else stated.images,
            budget_left_usd=min(left, default=None),
            cached_tokens=cached,
            write_tokens=tokens - cached if warm and rules.charges_writes else 0,
            warm_tokens=warm,
        )

    def _attempt(
        self, record: Record, candidate: Candidate, offer: Offer, accepted: float, judges: set[str | None]
    ) -> tuple[float, float, float]:
        """Its cost, and its chances of passing and of being accepted. What really happened there is not guessed at."""
        profile = offer.profile
        for made in record.attempts:
            if (made.backend, made.model) == profile.identity and made.outcome != "cancelled":
                cost_usd = profile.price.cost_usd(made.usage, made.engine_seconds)
                if made is record.answer or made.outcome == "rejected":
                    cost_usd += sum(audit.cost_usd for audit in made.audits if audit.backend in judges)
                    return cost_usd, float(made.outcome == "ok"), accepted * (made is record.answer)
        output = candidate.output_tokens if record.usage.completion_tokens is None else record.usage.completion_tokens
        usage = Usage(offer.prompt_tokens, output, offer.cached_tokens, offer.write_tokens)
        return profile.price.cost_usd(usage, candidate.seconds), candidate.p_passes, candidate.p_accepted

    def _learn(self, record: Record, demand: Demand) -> None:
        for lesson, (good, count) in taught([record]).items():
            self._router.learn(lesson, good, count, record.at)
            self._verdicts[lesson.backend[0]] += lesson.is_verdict
        for made in record.attempts:
            profile, usage = self._policy.profiles.get(made.backend), made.usage
            if profile and profile.model == made.model and made.outcome in ("ok", "rejected"):
                uncached = (usage.prompt_tokens or 0) - (usage.cached_tokens or 0)
                timing = Timing(
                    uncached, usage.completion_tokens or 0, made.seconds, made.engine_seconds, made.first_token_seconds
                )
                self._router.estimates.add(profile, demand, timing, record.at)

    def _caps(self, record: Record) -> tuple[Cap, ...]:
        return self._policy.caps(self._keys.get(record.key or ""))

    def _stated_abilities(self, profile: Profile) -> Able:
        config = self._policy.config.backends[profile.name]
        listed = listing(profile.model) if profile.engine == "cloud" else None
        context, serves = (listed.context, listed.serves) if listed else (None, None)
        return Able(profile.model, config.serves or serves, config.context or context, config.tools, config.images)


def _add(outcome: Outcome, backend: str | None, answers: float, cost_usd: float, accepted: float) -> None:
    outcome.cost_usd += cost_usd
    outcome.accepted += accepted
    if backend and answers:
        outcome.answers[backend] = outcome.answers.get(backend, 0.0) + answers
