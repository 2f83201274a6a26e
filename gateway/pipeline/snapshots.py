"""Each backend as it stands for one request: its status, its best replica, and what that replica's cache holds."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import Any

from backends.fleet import Fleet
from backends.interface import Capabilities, Flow, Status
from cache.breakpoints import will_go_on
from cache.index import CacheId
from cache.lifetimes import Entry
from cache.monitor import Monitor
from cache.prediction import CachePrediction
from cache.rules import HOUR_SECONDS
from cache.warmth import Warmth
from gateway.dialects import privacy
from gateway.dialects.hints import own_marks
from gateway.ledger.budgets import BudgetKeeper
from gateway.pipeline.request import RequestContext
from gateway.pipeline.retry import RetryState
from routing.decision import ExclusionReason
from routing.inputs import BackendSnapshot, Profile
from routing.replicas import Placement, Replica, ReplicaShares

_HOPELESS_CONTEXTS = 8
"""A text this many times as long as a context does not fit, whatever it holds."""


class Snapshots:
    def __init__(self, fleet: Fleet, budget_keeper: BudgetKeeper, monitor: Monitor, warmth: Warmth[Any]) -> None:
        self._shares: defaultdict[str, ReplicaShares] = defaultdict(ReplicaShares)
        self._fleet = fleet
        self._budget_keeper = budget_keeper
        self._monitor = monitor
        self._warmth = warmth

    def take(
        self, profile: Profile, request: RequestContext, retry: RetryState
    ) -> tuple[BackendSnapshot, CachePrediction]:
        """Changes nothing. The prediction is for the replica that the request would go to."""
        parsed, backend = request.parsed, self._fleet.backends[profile.name]
        capabilities, status = backend.capabilities, backend.status(flow_of(request))
        exclusion = retry.exclusion_of(profile.name)
        if not exclusion and (obstacle := parsed.dialect.obstacle(parsed, capabilities)):
            exclusion = ExclusionReason("api", obstacle)
        if obstacle := privacy.obstacle(parsed.fields, parsed.dialect.endpoint, backend.config, capabilities):
            exclusion = ExclusionReason("privacy", obstacle)
        prediction = self._on_best_replica(profile, request, capabilities, status, _usable(profile.name, status, retry))
        if request.policy.config.cache.keep_warm and self._wants_hour(profile, request, prediction):
            prediction = prediction.for_an_hour()
        replica = status.replicas[prediction.cache_id.replica]
        budgets = request.policy.budgets_for(request.caller.key) if profile.is_billed else ()
        search_tokens = parsed.prompt.tokens - request.match.turn.prompt.tokens if request.has_searched else 0
        prompt_tokens = _prompt_tokens(prediction.prompt_tokens + search_tokens, profile, request, capabilities)
        cached_tokens = min(prediction.cached_tokens, prompt_tokens)
        snapshot = BackendSnapshot(
            profile=profile,
            prompt_tokens=prompt_tokens,
            serves=capabilities.serves,
            context=capabilities.context,
            tools=capabilities.tools,
            images=capabilities.images,
            load_seconds=status.load_seconds,
            queue_depth=_queue_depth(capabilities, status),
            unavailable_seconds=replica.unavailable_seconds,
            rate_limited=replica.rate_limited,
            budget_left_usd=self._budget_keeper.left_usd(budgets) if budgets else None,
            exclusion=exclusion,
            cached_tokens=cached_tokens,
            write_tokens=min(prediction.write_tokens, prompt_tokens - cached_tokens),
            warm_tokens=min(prediction.warm_tokens, prompt_tokens),
            room_seconds=status.room_seconds,
            eviction_seconds=status.eviction_seconds,
            planned_tokens_per_second=_planned_speed(request, status),
        )
        return snapshot, prediction

    def note_placement(self, backend: str, replica: int) -> None:
        self._shares[backend].note(replica)

    def _wants_hour(self, profile: Profile, request: RequestContext, prediction: CachePrediction) -> bool:
        match, marks = request.match, prediction.marks
        if not (prediction.cache_id.rules.keeps == "breakpoints" and marks and marks[max(marks)] < HOUR_SECONDS):
            return False
        if not (profile.price.tiers and will_go_on(match)) or request.caller.example:
            return False
        if "cache_control" in request.policy.config.backends[profile.name].extra_body:  # the lifetimes must agree
            return False
        entry = Entry.of(match, prediction, profile.price.rates(prediction.prompt_tokens))
        return self._warmth.wants_hour(match.turn.conversation, entry, time.monotonic())

    def _on_best_replica(
        self, profile: Profile, request: RequestContext, capabilities: Capabilities, status: Status, usable: list[int]
    ) -> CachePrediction:
        parsed, config, turn = request.parsed, request.policy.config, request.match.turn
        rules, marks = request.policy.cache_rules[profile.name], {}
        if rules.keeps == "breakpoints" and parsed.dialect.endpoint in ("chat/completions", *capabilities.native):
            marks = own_marks(turn.prompt, bytes(parsed.fields.get("cache_control", b"")))
        predictions = {
            index: self._monitor.predict(
                request.match,
                CacheId(profile.identity, index, status.replicas[index].epoch, rules, status.holds),
                time.monotonic(),
                marks,
                config.cache.repair,
            )
            for index in usable
        }
        if len(usable) == 1:
            return predictions[usable[0]]
        replicas = [Replica(index, each.held, status.replicas[index].in_flight) for index, each in predictions.items()]
        prompt = turn.prompt
        placement = Placement(prompt.preamble, prompt.opening, turn.chain[prompt.opening], config.is_replicated)
        return predictions[self._shares[profile.name].choose(replicas, placement)]


def flow_of(request: RequestContext) -> Flow:
    return Flow(request.caller.key_name, request.caller.is_batch or request.features.shape == "batch")


def _prompt_tokens(predicted: int, profile: Profile, request: RequestContext, capabilities: Capabilities) -> int:
    """An estimate that would rule a backend out gets a second look."""
    context, prompt = capabilities.context, request.parsed.prompt
    if not context or predicted <= context or request.features.service != "chat":
        return predicted
    text_tokens = prompt.tokens - prompt.media_tokens
    saved = prompt.tokens_saved_by_runs() if text_tokens < _HOPELESS_CONTEXTS * context else 0
    if profile.traits.cuts_long_prompts:
        return min(predicted, max(predicted, prompt.tokens) - saved)
    # Images may be small, and earlier prompts, all digits perhaps, raise estimates. This engine can judge for itself.
    return min(predicted, max(context, text_tokens - saved))


def _queue_depth(capabilities: Capabilities, status: Status) -> float:
    slots = (capabilities.slots or 0) * len(status.replicas)
    ahead = status.waiting + sum([replica.in_flight for replica in status.replicas]) + 1 - slots
    return max(ahead, 0) / slots if slots else 0.0


def _planned_speed(request: RequestContext, status: Status) -> float | None:
    """None beside an engine that is assumed best for some shapes: a real figure cannot be set against that guess."""
    if not status.memory:
        return None
    engines = (request.policy.config.backends[profile.name].known_engine for profile in request.destination.profiles)
    has_only_a_guess = any(engine and engine.best_for and not engine.predicts_speed for engine in engines)
    return None if has_only_a_guess else status.memory.decode_tokens_per_second


def _usable(name: str, status: Status, retry: RetryState) -> list[int]:
    """The replicas that are well and have not failed this request, or else the one that will be back soonest."""
    every = range(len(status.replicas))
    untried = [index for index in every if (name, index) not in retry.failed_replicas] or every
    well = [index for index in untried if not status.replicas[index].unavailable_seconds]
    return well or [min(untried, key=lambda index: status.replicas[index].unavailable_seconds)]
