"""Between a live request and the pure router: sizes the request up, and asks where it should go next."""

from __future__ import annotations

import time
from random import Random

from backends.fleet import Fleet
from cache.monitor import Monitor
from gateway.access import Headers
from gateway.config.model import KeyConfig
from gateway.dialects.base import Dialect
from gateway.dialects.body import reading
from gateway.dialects.segments import SegmentMemo
from gateway.ledger.budgets import Budgets
from gateway.ledger.record import Record
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.exchange import Exchange, session_of, task_of, wants_local_only
from gateway.pipeline.failover import refusal
from gateway.pipeline.fingerprint import fingerprint
from gateway.pipeline.offers import Offers
from gateway.policy import Destination, Policy
from routing.decision import Candidate, Decision
from routing.inputs import Demand, Progress
from routing.router import Router
from routing.shape import Shapes
from routing.steering import Steering


class Planner:
    def __init__(self, policy: Policy, fleet: Fleet, budgets: Budgets) -> None:
        self.policy = policy
        self.monitor = Monitor(policy.config.cache.memory)
        self.router = Router()
        self.shapes = Shapes()
        self.steering = Steering()
        self.strict_templates: set[tuple[str, str]] = set()
        """Backends that refused a history's roles, and then took it folded."""
        self._rng = Random()
        self._memo = SegmentMemo(policy.config.cache.memory)
        self._fleet = fleet
        self._offers = Offers(fleet, budgets, self.monitor)

    def size_up(
        self,
        dialect: Dialect,
        body: bytes,
        headers: Headers,
        key: KeyConfig | None,
        record: Record,
        is_trial: bool = False,
    ) -> Exchange:
        """Parse and fingerprint a request, and find its route and shape. A trial leaves no trace."""
        policy, call = self.policy, dialect.parse(body, self._memo)
        record.task, record.session = task_of(headers), session_of(headers, call)
        local_only = wants_local_only(headers) or bool(key and key.local_only)
        destination = policy.resolve(call.model, key)
        record.route = destination.name

        with reading("request body"):  # a repair reads parts that parsing passed over
            call, sighting, repairs = fingerprint(call, record, policy.config.cache, self.monitor, self._memo, is_trial)
        prompt, turn = call.prompt, sighting.turn
        record.conversation = turn.conversation
        record.shape = shape = self.shapes.of(prompt, time.monotonic()) if dialect.service == "chat" else "embedding"
        identity = None if (variant := call.variant) is None else (turn.chain[-1], variant, destination.name)
        record.demand = demand = Demand(
            destination.name,
            shape,
            prompt.tokens,
            dialect.service,
            record.task,
            record.key,
            tools=prompt.has_tools,
            images=prompt.has_media,
            max_tokens=call.max_tokens,
            choices=call.choices,
            stream=call.stream,
            local_only=local_only,
            is_conversation=prompt.is_conversation,
            turn=turn.number,
            reused_share=round(prompt.ends[sighting.shared] / max(prompt.size, 1), 3),
            outgrown=self.steering.outgrown(record.course, turn.prompt, identity, is_trial),
        )
        return Exchange(policy, key, headers, call, sighting, destination, demand, record, repairs, identity=identity)

    def decide(self, exchange: Exchange, rng: Random | None = None) -> Decision:
        """Rank what is left. Asked again after each attempt, so that it sees what that attempt taught."""
        if exchange.policy is not self.policy:
            exchange.follow(self.policy)
        self._offers.gather(exchange)
        route, progress = exchange.destination.route, Progress(exchange.attempts_used, exchange.was_rejected)
        return self.router.decide(route, exchange.demand, exchange.offers, time.time(), progress, rng)

    def next_attempt(self, exchange: Exchange) -> Attempt:
        """The best candidate that is left. Raises the refusal if there is none."""
        record, decision = exchange.record, self.decide(exchange, self._rng)
        if not record.attempts:
            if record.decision is None:
                self.router.commit(exchange.demand, decision)
            record.decision = decision
        route = exchange.destination.route
        if not decision.candidates or exchange.attempts_used >= route.max_attempts:
            raise refusal(exchange, decision)
        candidate, reason = decision.candidates[0], decision.reason
        if record.attempts:
            last = record.attempts[-1]
            what = f"failed ({last.error})" if last.outcome == "failed" else "was rejected"
            reason = f"{last.backend} {what}, and {reason}"
        elif not candidate.local and decision.excluded:
            reason += "".join(f"; not {each.backend}: {each.reason}" for each in decision.excluded)
        attempt = self.attempt_on(exchange, candidate, reason)
        attempt.record.is_retry = exchange.was_rejected
        attempt.has_fallback = len(decision.candidates) > 1 and exchange.attempts_used + 1 < route.max_attempts
        self._offers.shares[candidate.backend].note(attempt.record.replica)
        return attempt

    def attempt_on(self, exchange: Exchange, candidate: Candidate, reason: str) -> Attempt:
        name = candidate.backend
        backend, profile = self._fleet.backends[name], exchange.policy.profiles[name]
        attempt = Attempt(backend, profile, candidate, exchange.outlooks[name], reason)
        attempt.remedies = exchange.remedies.get(name, frozenset())
        if backend.abilities.needs_strict_roles or profile.identity in self.strict_templates:
            attempt.remedies |= {"fold_roles"}
        return attempt

    def context_of(self, destination: Destination) -> int | None:
        """The longest prompt that a route takes, as far as its backends have told."""
        profiles = destination.profiles
        if destination.route.on_overflow == "refuse":
            profiles = tuple(profile for profile in profiles if profile.local) or profiles
        return max(filter(None, (self._fleet.backends[each.name].abilities.context for each in profiles)), default=None)
