"""Settling: whatever way an attempt or a request ends, everything that keeps count hears of it here, once."""

from __future__ import annotations

import logging
import time
from collections import defaultdict

from gateway.attempt import Attempt
from gateway.caching import Caching
from gateway.exchange import Exchange
from gateway.ledger.budgets import Budgets
from gateway.ledger.journal import Journal
from gateway.ledger.record import Record
from gateway.metrics import Metrics
from gateway.planner import Planner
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

    def open(self, exchange: Exchange) -> None:
        if exchange.demand.service == "chat":
            exchange.opening = self._planner.shapes.enter(exchange.call.prompt, time.monotonic())

    def clock(self, attempt: Attempt) -> EngineClock:
        return self._clocks[attempt.profile.name, attempt.record.replica]

    def settle_attempt(self, exchange: Exchange, attempt: Attempt) -> None:
        record, made = exchange.record, attempt.record
        if made.error == "budget_spent":
            return  # it was never made
        attempt.price()
        if attempt.profile.is_billed:
            self.budgets.settle(record.key or "", attempt.hold, made.cost_usd)
        if made.outcome == "ok":
            attempt.backend.succeeded(made.replica)
            if "fold_roles" in attempt.remedies:
                self._planner.strict_templates.add(attempt.profile.identity)
        elif made.outcome == "failed":
            log.warning("Request %s failed on %s: %s", record.id, made.backend, made.error)
        if attempt.timing and not record.is_refresh:
            self._planner.router.estimates.add(attempt.profile, exchange.demand, attempt.timing, time.monotonic())
        self.caching.settle(exchange, attempt)

        record.attempts.append(made)
        record.backend, record.usage = made.backend, made.usage
        record.cache = made.cache or record.cache
        record.answer_id = attempt.passage.reader.answer_id if attempt.passage else None
        record.cost_usd += made.cost_usd
        if made.cost_basis == "estimated":
            record.cost_basis = "estimated"

    def settle(self, record: Record, exchange: Exchange | None) -> None:
        """`exchange` is None for a request that was refused before it could be routed."""
        record.seconds = time.time() - record.at
        if exchange and exchange.opening:
            self._planner.shapes.leave(exchange.opening)
        self._journal.add(record)
        self._metrics.count(record)
