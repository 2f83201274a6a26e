"""Each backend as it stands for one request: its status, its best replica, and what that replica's cache holds."""

from __future__ import annotations

import time
from collections import defaultdict

from backends.fleet import Fleet
from backends.interface import Abilities, Status
from cache.forecast import Outlook
from cache.index import Site
from cache.monitor import Monitor
from gateway.dialects.hints import own_marks
from gateway.ledger.budgets import Budgets
from gateway.pipeline.exchange import Exchange
from routing.inputs import Offer, Profile
from routing.replicas import Placement, Replica, ReplicaShares


class Offers:
    def __init__(self, fleet: Fleet, budgets: Budgets, monitor: Monitor) -> None:
        self.shares: defaultdict[str, ReplicaShares] = defaultdict(ReplicaShares)
        self._fleet = fleet
        self._budgets = budgets
        self._monitor = monitor

    def gather(self, exchange: Exchange) -> None:
        """Bring the exchange's offers and outlooks up to date."""
        exchange.offers = [self._offer(exchange, profile) for profile in exchange.destination.profiles]

    def _offer(self, exchange: Exchange, profile: Profile) -> Offer:
        call, backend = exchange.call, self._fleet.backends[profile.name]
        abilities, status = backend.abilities, backend.status()
        objection = exchange.ruled_out.get(profile.name)
        if not objection and (obstacle := call.dialect.obstacle(call, abilities)):
            objection = ("api", obstacle)
        outlook = exchange.outlooks[profile.name] = self._best_outlook(exchange, profile, abilities, status)
        replica = status.replicas[outlook.site.replica]
        queue_depth = 0.0
        if slots := (abilities.slots or 0) * len(status.replicas):
            ahead = status.waiting + sum([each.in_flight for each in status.replicas]) + 1 - slots
            queue_depth = max(ahead, 0) / slots
        return Offer(
            profile,
            outlook.prompt_tokens,
            abilities.serves,
            abilities.context,
            abilities.tools,
            abilities.images,
            status.load_seconds,
            queue_depth,
            replica.unavailable_seconds,
            replica.rate_limited,
            self._budgets.left_usd(exchange.policy.caps(exchange.key)) if profile.is_billed else None,
            objection,
            outlook.cached_tokens,
            outlook.write_tokens,
            outlook.warm_tokens,
            status.room_seconds,
            status.eviction_seconds,
            _planned_speed(exchange, status),
        )

    def _best_outlook(self, exchange: Exchange, profile: Profile, abilities: Abilities, status: Status) -> Outlook:
        call, config, turn = exchange.call, exchange.policy.config, exchange.sighting.turn
        rules, marks = exchange.policy.cache_rules[profile.name], {}
        if rules.keeps == "breakpoints" and call.dialect.endpoint in ("chat/completions", *abilities.native):
            marks = own_marks(turn.prompt, "cache_control" in call.fields)
        outlooks = [
            self._monitor.outlook(
                exchange.sighting,
                Site(profile.identity, index, status.replicas[index].epoch, rules),
                time.monotonic(),
                marks,
                config.cache.repair,
            )
            for index in _usable(exchange, profile.name, status)
        ]
        if len(outlooks) == 1:
            return outlooks[0]
        by_replica = {outlook.site.replica: outlook for outlook in outlooks}
        replicas = [Replica(index, each.held, status.replicas[index].in_flight) for index, each in by_replica.items()]
        prompt = turn.prompt
        placement = Placement(prompt.preamble, prompt.opening, turn.chain[prompt.opening], config.is_replicated)
        return by_replica[self.shares[profile.name].choose(replicas, placement)]


def _planned_speed(exchange: Exchange, status: Status) -> float | None:
    """SGLang has no plan, and a predicted speed set against its assumed one would undo the order assumed by shape."""
    if not status.memory or any(profile.engine == "sglang" for profile in exchange.destination.profiles):
        return None
    return status.memory.decode_tokens_per_second


def _usable(exchange: Exchange, name: str, status: Status) -> list[int]:
    """The replicas that are well and have not failed this request, or else the one that will be back soonest."""
    every = range(len(status.replicas))
    untried = [index for index in every if (name, index) not in exchange.failed_replicas] or every
    well = [index for index in untried if not status.replicas[index].unavailable_seconds]
    return well or [min(untried, key=lambda index: status.replicas[index].unavailable_seconds)]
