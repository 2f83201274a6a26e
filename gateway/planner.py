"""Between a live request and the pure router: sizes the request up, and asks where it should go next."""

from __future__ import annotations

import time

from backends.fleet import Fleet
from cache.monitor import Monitor
from gateway.access import Headers
from gateway.attempt import Attempt
from gateway.config.model import KeyConfig
from gateway.dialects.base import Dialect
from gateway.dialects.segments import SegmentMemo
from gateway.exchange import Exchange, session_of, task_of, wants_local_only
from gateway.failover import refusal
from gateway.fingerprint import fingerprint
from gateway.ledger.budgets import Budgets
from gateway.ledger.record import Record
from gateway.offers import Offers
from gateway.policy import Destination, Policy
from routing.decision import Candidate, Decision
from routing.inputs import Demand
from routing.router import Router
from routing.shape import Shapes


class Planner:
    def __init__(self, policy: Policy, fleet: Fleet, budgets: Budgets) -> None:
        self.policy = policy
        self.monitor = Monitor()
        self.router = Router()
        self.shapes = Shapes()
        self.strict_templates: set[tuple[str, str]] = set()
        """Backends that refused a history's roles, and then took it folded."""
        self._memo = SegmentMemo()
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

        call, sighting, repairs = fingerprint(call, record, policy.config.cache, self.monitor, self._memo, is_trial)
        prompt, turn = call.prompt, sighting.turn
        record.conversation = turn.conversation
        record.shape = shape = self.shapes.of(prompt, time.monotonic()) if dialect.service == "chat" else "embedding"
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
        )
        return Exchange(policy, key, headers, call, sighting, destination, demand, record, repairs)

    def decide(self, exchange: Exchange) -> Decision:
        """Rank what is left. Asked again after each attempt, so that it sees what that attempt taught."""
        if exchange.policy is not self.policy:
            exchange.follow(self.policy)
        self._offers.gather(exchange)
        return self.router.decide(exchange.destination.route, exchange.demand, exchange.offers)

    def next_attempt(self, exchange: Exchange) -> Attempt:
        """The best candidate that is left. Raises the refusal if there is none."""
        record, decision = exchange.record, self.decide(exchange)
        if not record.attempts:
            if record.decision is None:
                self.router.commit(exchange.demand, decision)
            record.decision = decision
        if not decision.candidates or exchange.attempts_used >= exchange.destination.route.max_attempts:
            raise refusal(exchange, decision)
        candidate, reason = decision.candidates[0], decision.reason
        if record.attempts:
            last = record.attempts[-1]
            reason = f"{last.backend} {last.outcome} ({last.error}), and {reason}"
        elif not candidate.local and decision.excluded:
            reason += "".join(f"; not {each.backend}: {each.reason}" for each in decision.excluded)
        attempt = self.attempt_on(exchange, candidate, reason)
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
