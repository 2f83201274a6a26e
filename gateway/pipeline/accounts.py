"""Settling: whatever way an attempt or a request ends, everything that keeps count hears of it here, once."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Hashable

from cache.recent import Recent
from gateway.ledger.budgets import Budgets
from gateway.ledger.journal import Journal
from gateway.ledger.lessons import taught
from gateway.ledger.record import Able, AttemptRecord, Record
from gateway.metrics.traffic import Metrics
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.caching import Caching
from gateway.pipeline.exchange import Exchange
from gateway.pipeline.planner import Planner
from routing.decision import INABILITIES
from routing.price import Usage
from routing.speed import EngineClock

log = logging.getLogger(__name__)


class Accounts:
    def __init__(self, planner: Planner, journal: Journal, budgets: Budgets, metrics: Metrics) -> None:
        self.budgets = budgets
        self.caching = Caching(planner.monitor, planner.router.estimates)
        self._planner = planner
        self._journal = journal
        self._metrics = metrics
        self._clocks: defaultdict[tuple[str, int], EngineClock] = defaultdict(EngineClock)
        self._paying: Recent[Hashable, bool] = Recent(4096)

    def open(self, exchange: Exchange) -> None:
        if exchange.demand.service == "chat":
            exchange.opening = self._planner.shapes.enter(exchange.call.prompt, time.monotonic())

    def clock(self, attempt: Attempt) -> EngineClock:
        return self._clocks[attempt.profile.name, attempt.record.replica]

    def charge(self, exchange: Exchange, attempt: Attempt) -> None:
        """Price the attempt and settle its reservation, unless that is done."""
        if not attempt.is_charged:
            attempt.is_charged = True
            attempt.price()
            if attempt.profile.is_billed:
                self.budgets.settle(exchange.record.key or "", attempt.hold, attempt.record.cost_usd)

    def settle_attempt(self, exchange: Exchange, attempt: Attempt) -> None:
        record, made = exchange.record, attempt.record
        if made.error == "budget_spent":
            return  # it was never made
        self.charge(exchange, attempt)
        if made.outcome in ("ok", "rejected"):
            attempt.backend.succeeded(made.replica)
            if "fold_roles" in attempt.remedies:
                self._planner.strict_templates.add(attempt.profile.identity)
        elif made.outcome == "failed":
            log.warning("Request %s failed on %s: %s", record.id, made.backend, made.error)
        if attempt.timing and not record.is_errand:
            self._planner.router.estimates.add(attempt.profile, exchange.demand, attempt.timing, time.monotonic())
        self.caching.settle(exchange, attempt)
        if attempt.sent_at:
            self._tell_of_paying(exchange, made)
        record.add(made)

    def settle(self, record: Record, exchange: Exchange | None) -> None:
        """`exchange` is None for a request that was refused before it could be routed."""
        now = time.time()
        record.seconds = now - record.at
        if exchange:
            self._close(exchange)
        news = taught([record])
        for lesson, (good, count) in news.items():
            self._planner.router.learn(lesson, good, count, now)
        self._journal.add(record, news)
        self._metrics.count(record)

    def _close(self, exchange: Exchange) -> None:
        record, steering = exchange.record, self._planner.steering
        if exchange.opening:
            self._planner.shapes.leave(exchange.opening)
        record.abilities = {
            each.profile.name: Able(each.profile.model, each.serves, each.context, each.tools, each.images)
            for each in exchange.offers
        }
        if answer := record.answer:
            record.dearest_usd = _on_the_dearest_usd(exchange, answer)
            if record.status == "ok":
                steering.answered(record.course, answer.backend, exchange.identity)
            if answer.outcome == "rejected":
                steering.rejected(record.course, record.id, answer.backend)

    def _tell_of_paying(self, exchange: Exchange, made: AttemptRecord) -> None:
        record = exchange.record
        is_a_move = not made.local and any(profile.local for profile in exchange.destination.profiles)
        if is_a_move and not self._paying.get(record.course):
            self._paying.put(record.course, True)
            log.info("Request %s goes to the paid backend %s: %s", record.id, made.backend, made.reason)


def _on_the_dearest_usd(exchange: Exchange, answer: AttemptRecord) -> float:
    """On the dearest backend that could have answered, with the cache that the conversation would have had there."""
    decision, usage = exchange.record.decision, answer.usage
    if not (decision and answer.cost_usd):
        return answer.cost_usd
    unable = {each.backend for each in decision.excluded if each.ground in INABILITIES}
    able = [offer for offer in exchange.offers if offer.profile.name not in unable]
    costs = [answer.cost_usd]
    for offer in able:
        if offer.profile.price.tiers and offer.profile.name != answer.backend:
            cached = min(max(offer.warm_tokens, usage.cached_tokens or 0), usage.prompt_tokens or 0)
            costs.append(offer.profile.price.cost_usd(Usage(usage.prompt_tokens, usage.completion_tokens, cached), 0))
    if not any(offer.profile.price.tiers for offer in able):  # engines' time can only be compared by its estimates
        loaded = {offer.profile.name for offer in able if not offer.load_seconds} - {answer.backend}
        costs += [each.cost_usd for each in decision.candidates if each.measured and each.backend in loaded]
    return max(costs)
