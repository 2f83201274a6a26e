"""Between the live backends and the pure router: gathers the facts, and asks where a request should go next."""

from __future__ import annotations

import time

from backends.fleet import Fleet
from backends.interface import ReplicaStatus, Status
from gateway.access import Headers
from gateway.attempt import Attempt
from gateway.config.model import KeyConfig
from gateway.dialects.base import Call
from gateway.exchange import Exchange, session_of, task_of, wants_local_only
from gateway.failover import refusal
from gateway.ledger.budgets import Budgets
from gateway.ledger.record import Record
from gateway.policy import Destination, Policy
from routing.decision import Decision
from routing.inputs import Demand, Offer, Profile
from routing.router import Router
from routing.shape import Shapes


class Planner:
    def __init__(self, policy: Policy, fleet: Fleet, budgets: Budgets) -> None:
        self.policy = policy
        self.router = Router()
        self.shapes = Shapes()
        self.strict_templates: set[tuple[str, str]] = set()
        """Backends that refused a history's roles, and then took it folded."""
        self._fleet = fleet
        self._budgets = budgets

    def size_up(self, key: KeyConfig | None, headers: Headers, call: Call, record: Record) -> Exchange:
        """Find the request's route and shape, and note them in its record."""
        policy, prompt, service = self.policy, call.prompt, call.dialect.service
        record.task, record.session = task_of(headers), session_of(headers, call)
        destination = policy.resolve(call.model, key)
        record.route = destination.name
        record.shape = shape = self.shapes.of(prompt, time.monotonic()) if service == "chat" else "embedding"
        record.demand = demand = Demand(
            destination.name,
            shape,
            prompt.tokens,
            service,
            record.task,
            record.key,
            tools=prompt.has_tools,
            images=prompt.has_media,
            max_tokens=call.max_tokens,
            choices=call.choices,
            stream=call.stream,
            local_only=wants_local_only(headers) or bool(key and key.local_only),
            is_conversation=prompt.is_conversation,
        )
        return Exchange(policy, key, headers, call, destination, demand, record)

    def decide(self, exchange: Exchange) -> Decision:
        """Rank what is left. Asked again after each attempt, so that it sees what that attempt taught."""
        if exchange.policy is not self.policy:
            exchange.follow(self.policy)
        return self.router.decide(exchange.destination.route, exchange.demand, self._offers(exchange))

    def next_attempt(self, exchange: Exchange) -> Attempt:
        """The best candidate that is left, on its least busy replica. Raises the refusal if there is none."""
        record, decision = exchange.record, self.decide(exchange)
        if not record.attempts:
            if record.decision is None:
                self.router.commit(exchange.demand, decision)
            record.decision = decision
        if not decision.candidates or exchange.attempts_used >= exchange.destination.route.max_attempts:
            raise refusal(exchange, decision, self._offers(exchange))
        candidate = decision.candidates[0]
        backend = self._fleet.backends[candidate.backend]
        replicas = _untried(exchange, backend.name, backend.status())
        replica = min(replicas, key=lambda index: (replicas[index].unavailable_seconds, replicas[index].in_flight))
        reason = decision.reason
        if record.attempts:
            last = record.attempts[-1]
            reason = f"{last.backend} {last.outcome} ({last.error}), and {reason}"
        elif not candidate.local and decision.excluded:
            reason += "".join(f"; not {each.backend}: {each.reason}" for each in decision.excluded)
        attempt = Attempt(backend, exchange.policy.profiles[backend.name], candidate, replica, reason)
        attempt.remedies = exchange.remedies.get(backend.name, frozenset())
        if backend.abilities.needs_strict_roles or attempt.profile.identity in self.strict_templates:
            attempt.remedies |= {"fold_roles"}
        return attempt

    def context_of(self, destination: Destination) -> int | None:
        """The longest prompt that a route takes, as far as its backends have told."""
        profiles = destination.profiles
        if destination.route.on_overflow == "refuse":
            profiles = tuple(profile for profile in profiles if profile.local) or profiles
        return max(filter(None, (self._fleet.backends[each.name].abilities.context for each in profiles)), default=None)

    def _offers(self, exchange: Exchange) -> list[Offer]:
        return [self._offer(exchange, profile) for profile in exchange.destination.profiles]

    def _offer(self, exchange: Exchange, profile: Profile) -> Offer:
        call, backend = exchange.call, self._fleet.backends[profile.name]
        abilities, status = backend.abilities, backend.status()
        objection = exchange.ruled_out.get(profile.name)
        if not objection and (obstacle := call.dialect.obstacle(call, abilities)):
            objection = ("api", obstacle)
        replicas = _untried(exchange, profile.name, status).values() or status.replicas
        soonest = min(replicas, key=lambda replica: replica.unavailable_seconds)
        queue_depth = 0.0
        if slots := (abilities.slots or 0) * len(status.replicas):
            ahead = status.waiting + sum([replica.in_flight for replica in status.replicas]) + 1 - slots
            queue_depth = max(ahead, 0) / slots
        return Offer(
            profile,
            call.prompt.tokens,
            abilities.serves,
            abilities.context,
            abilities.tools,
            abilities.images,
            status.load_seconds,
            queue_depth,
            soonest.unavailable_seconds,
            soonest.rate_limited,
            self._budgets.left_usd(exchange.policy.caps(exchange.key)) if profile.is_billed else None,
            objection,
        )


def _untried(exchange: Exchange, name: str, status: Status) -> dict[int, ReplicaStatus]:
    failed = exchange.failed_replicas
    return {index: replica for index, replica in enumerate(status.replicas) if (name, index) not in failed}
