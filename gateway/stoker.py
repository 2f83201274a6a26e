"""The running gateway's parts, put together, and their life from start through reloads to shutdown."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from backends.fleet import Fleet
from gateway.access import Headers
from gateway.config.model import Config, KeyConfig
from gateway.dialects.table import CHAT
from gateway.ledger.budgets import Budgets
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.journal import Journal
from gateway.ledger.retention import prune
from gateway.metrics.traffic import Metrics
from gateway.pipeline.accounts import Accounts
from gateway.pipeline.checking import Checker
from gateway.pipeline.errands import Errands
from gateway.pipeline.exchange import new_record
from gateway.pipeline.keep_warm import KeepWarm
from gateway.pipeline.planner import Planner
from gateway.pipeline.serve import Pipeline
from gateway.pipeline.verdicts import Verdicts
from gateway.policy import DEFAULT_BUDGET, Policy
from gateway.views.explanation import Explanation
from gateway.views.status import BackendView, BudgetView, LedgerView, Overview

log = logging.getLogger(__name__)

PRUNE_SECONDS = 60.0


class Stoker:
    def __init__(self, config: Config, database: Database) -> None:
        self.is_draining = False
        self.config_error: str | None = None
        self.database = database
        self.fleet = Fleet(config.state_dir)
        self.journal = Journal(database)
        self.budgets = Budgets(database, self.journal)
        self.metrics = Metrics(self.overview, database)
        self.planner = Planner(Policy(config), self.fleet, self.budgets)
        self.accounts = Accounts(self.planner, self.journal, self.budgets, self.metrics)
        self.verdicts = Verdicts(self.planner, database, self.journal, self.metrics)
        errands = Errands(self.planner, self.accounts)
        self.keep_warm = KeepWarm(errands.refresh)
        self.checker = Checker(errands.audit)
        self.pipeline = Pipeline(self.planner, self.accounts, self.checker, self.verdicts, self.keep_warm)

    @property
    def policy(self) -> Policy:
        return self.planner.policy

    async def apply(self, policy: Policy) -> None:
        config, cache = policy.config, policy.config.cache

        def swap() -> None:
            self.planner.policy = policy

        await self.fleet.apply(config.backends, cache.persist_limit if cache.persist else None, config.memory, swap)
        if policy.has_default_budget:
            log.info(
                "Paid backends are capped at $%g a day, as no `budget` is set. Set your own, or `budget: none`.",
                DEFAULT_BUDGET.usd,
            )

    async def prune_ledger(self) -> None:
        """For as long as it serves."""
        while True:
            with suppress(DatabaseError):
                while await self.database.write(lambda connection: prune(connection, self.policy.config.retention)):
                    await asyncio.sleep(0.05)
            await asyncio.sleep(PRUNE_SECONDS)

    def explain(self, body: bytes, headers: Headers, key: KeyConfig | None) -> Explanation:
        exchange = self.planner.size_up(CHAT, body, headers, key, new_record(CHAT.endpoint, key), is_trial=True)
        return Explanation.of(exchange, self.planner.decide(exchange))

    def overview(self, key: KeyConfig | None = None) -> Overview:
        policy, journal = self.policy, self.journal
        return Overview(
            [BackendView.of(backend) for backend in self.fleet.backends.values()],
            {name: destination.route.backends for name, destination in policy.routes.items()},
            [
                BudgetView(cap.key, cap.usd, cap.per, cap.usd - (self.budgets.left_usd([cap]) or 0.0))
                for cap in policy.caps_seen_by(key)
            ],
            LedgerView(journal.is_failing, journal.waiting_records, journal.dropped_records),
            self.config_error if key is None or key.admin else None,
        )


@asynccontextmanager
async def running(config: Config) -> AsyncIterator[Stoker]:
    """A started gateway. Engines load when they are asked for, or on `fleet.preload()`."""
    database = Database(config)
    stoker = Stoker(config, database)
    chores = [asyncio.create_task(part.run()) for part in (stoker.journal, stoker.budgets, stoker.verdicts)]
    try:
        await stoker.budgets.refresh()
        await stoker.verdicts.follow()
        await stoker.apply(stoker.policy)
        yield stoker
    finally:
        for part in (stoker.keep_warm, stoker.verdicts, stoker.checker):
            await part.close()
        for chore in chores:
            chore.cancel()
        await stoker.journal.close()
        await stoker.fleet.close()
        database.close()
