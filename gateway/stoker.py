"""The running gateway's parts, put together, and their life from start through reloads to shutdown."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import TYPE_CHECKING

from backends.fleet import Fleet
from cache.monitor import Monitor
from cache.warmth import Warmth
from gateway.access import Headers, confined_to
from gateway.config.model import Config, KeyConfig
from gateway.deferral.selector import Selector
from gateway.dialects.table import CHAT
from gateway.index_file import IndexFile
from gateway.ledger.budgets import BudgetKeeper
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.journal import Journal
from gateway.ledger.retention import prune
from gateway.ledger.totals import start_of
from gateway.limits.limiter import Limiter
from gateway.limits.shared import SharedLimiter
from gateway.metrics.traffic import Metrics
from gateway.pipeline.accounts import Accounts
from gateway.pipeline.analyzer import Analyzer
from gateway.pipeline.caching import Caching
from gateway.pipeline.checker import Checker
from gateway.pipeline.executor import Executor
from gateway.pipeline.internal import InternalRequests
from gateway.pipeline.keep_warm import KeepWarm
from gateway.pipeline.learning import Learning
from gateway.pipeline.origin import Result
from gateway.pipeline.ranker import Ranker
from gateway.pipeline.request import Caller
from gateway.pipeline.rounds import Rounds
from gateway.pipeline.serve import Pipeline
from gateway.pipeline.snapshots import Snapshots
from gateway.pipeline.voting import Voting
from gateway.policy import Destination, Policy
from gateway.views.explanation import Explanation
from gateway.views.status import BackendView, BudgetView, LedgerView, Overview, first_model
from routing.escalation import StickyEscalation
from routing.router import Router
from routing.target import Standing

if TYPE_CHECKING:
    from gateway.telemetry.spans import Traces

log = logging.getLogger(__name__)

PRUNE_SECONDS = 60.0


class Stoker:
    def __init__(self, config: Config, database: Database, traces: Traces | None = None) -> None:
        self.is_draining = False
        self.is_temporary = False
        self.config_error: str | None = None
        self.database = database
        self.traces = traces
        self.policy = Policy(config)
        self.fleet = fleet = Fleet(config.state_dir)
        self.journal = journal = Journal(database)
        self.budget_keeper = budget_keeper = BudgetKeeper(database, journal)
        self.limiter = SharedLimiter(database, journal.writer) if database.is_shared else Limiter()
        self.metrics = metrics = Metrics(self.overview, database)

        def current_policy() -> Policy:
            return self.policy

        router, monitor, escalation = Router(), Monitor(config.cache.memory), StickyEscalation()
        self._targets = router.targets
        selector = Selector()
        self._analyzer = analyzer = Analyzer(current_policy, monitor, escalation, selector)
        self.index_file = IndexFile(config.state_dir, monitor, fleet, current_policy)
        warmth = Warmth[Result](config.cache.keep_warm_memory)
        self._ranker = ranker = Ranker(router, fleet, Snapshots(fleet, budget_keeper, monitor, warmth))
        self.accounts = accounts = Accounts(router, budget_keeper, journal, metrics, traces)
        self.caching = Caching(monitor, router.estimates)
        executor = Executor(current_policy, ranker, accounts, self.caching)
        self.internal = InternalRequests(current_policy, fleet, analyzer, ranker, executor, accounts)
        self.learning = Learning(router, escalation, database, journal, metrics)
        self.keep_warm = KeepWarm(warmth, self.internal.refresh_cache)
        self.checker = Checker(self.internal, self.learning)
        rounds = Rounds(analyzer, selector, executor)
        self.pipeline = Pipeline(
            analyzer, rounds, Voting(ranker, rounds), self.checker, self.keep_warm, accounts, self.limiter
        )

    async def apply(self, policy: Policy) -> None:
        config, cache = policy.config, policy.config.cache

        def swap() -> None:
            self.policy = policy

        await self.fleet.apply(config.backends, cache.persist_limit if cache.persist else None, config.memory, swap)
        self.index_file.delete_if_unwanted()
        for notice in policy.notices(date.today()):
            log.info("%s", notice)

    async def prune_ledger(self) -> None:
        """For as long as it serves."""
        while True:
            with suppress(DatabaseError):
                while await self.database.write(lambda connection: prune(connection, self.policy.config.retention)):
                    await asyncio.sleep(0.05)
            await asyncio.sleep(PRUNE_SECONDS)

    async def explain(self, body: bytes, headers: Headers, key: KeyConfig | None) -> Explanation:
        request = await self._analyzer.analyze(CHAT, body, Caller.of(key, headers), request_id="explain")
        ranking = self._ranker.rank(request)
        vote = self._ranker.plan_vote(request, ranking) if request.destination.route.strategy == "agree" else None
        return Explanation.of(request, ranking.decision, vote)

    def context_of(self, destination: Destination) -> int | None:
        """The longest prompt that a route takes, as far as its backends have told."""
        profiles = destination.profiles
        if destination.route.on_overflow == "refuse":
            profiles = tuple(profile for profile in profiles if profile.local) or profiles
        contexts = (self.fleet.backends[profile.name].capabilities.context for profile in profiles)
        return max(filter(None, contexts), default=None)

    def overview(self, key: KeyConfig | None = None) -> Overview:
        policy, journal, keeper = self.policy, self.journal, self.budget_keeper
        sees_all = confined_to(key) is None
        destinations = policy.destinations(None if sees_all else key)
        usable = {name for destination in destinations for name in destination.route.backends}
        return Overview(
            [BackendView.of(backend, sees_all) for name, backend in self.fleet.backends.items() if name in usable],
            {each.name: each.route.backends for each in destinations if each.name in policy.routes},
            [
                BudgetView(
                    budget.key,
                    budget.usd,
                    budget.per,
                    budget.usd - (keeper.left_usd([budget]) or 0.0),
                    keeper.is_refusing(budget),
                )
                for budget in policy.budgets_seen_by(key)
            ],
            LedgerView(journal.is_failing, journal.waiting_records, journal.dropped_records),
            self.config_error if sees_all else None,
            self.standings(key, start_of(days=1)),
            key.name if key else None,
            first_model(policy.destinations(key), self.fleet.backends, key),
        )

    def standings(self, key: KeyConfig | None, since: float) -> list[Standing]:
        found = self._targets.standings(self.policy.config.routes, since)
        return [each for each in found if confined_to(key) in (None, each.key)]


@asynccontextmanager
async def running(config: Config, traces: Traces | None = None) -> AsyncIterator[Stoker]:
    """A started gateway. Engines load when they are asked for, or on `fleet.preload()`."""
    database = Database(config)
    stoker = Stoker(config, database, traces)
    parts = (stoker.journal, stoker.budget_keeper, stoker.learning, stoker.limiter, stoker.index_file)
    background = [asyncio.create_task(part.run()) for part in parts]
    try:
        await stoker.budget_keeper.refresh()
        await stoker.learning.catch_up()
        stoker.index_file.load()
        await stoker.apply(stoker.policy)
        yield stoker
    finally:
        for part in (stoker.keep_warm, stoker.checker):
            await part.close()
        for task in background:
            task.cancel()
        await stoker.limiter.close()
        await stoker.journal.close()
        await stoker.index_file.save()
        await stoker.fleet.close()
        database.close()
