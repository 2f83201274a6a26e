"""Requests of Stoker's own, made on a client's behalf: under that client's rules and budget, and in the ledger."""

from __future__ import annotations

from msgspec.structs import replace

from gateway.dialects import audit
from gateway.dialects.base import Passage, Target
from gateway.dialects.body import Json
from gateway.dialects.refresh import refresh_of
from gateway.dialects.table import CHAT
from gateway.failures import Failure
from gateway.ledger.record import AUDIT, REFRESH, Judgement
from gateway.pipeline.accounts import Accounts
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.exchange import Exchange, new_record
from gateway.pipeline.failover import note_failure
from gateway.pipeline.limits import reserve
from gateway.pipeline.planner import Planner
from routing.config import UserCheck
from routing.filters import must_stay_local


class Errands:
    def __init__(self, planner: Planner, accounts: Accounts) -> None:
        self._planner = planner
        self._accounts = accounts

    async def refresh(self, last: Exchange, answered: Attempt) -> bool:
        """Renew the cache that an attempt left. Says whether it was still there."""
        passage = refresh_of(answered.passage) if answered.passage else None
        if not (passage and self._planner.policy.config.cache.keep_warm):
            return False
        exchange = last.again(REFRESH)
        try:
            for candidate in self._planner.decide(exchange).candidates:
                if candidate.backend == answered.profile.name and candidate.cached_tokens:
                    attempt = self._planner.attempt_on(exchange, candidate, "its cache was about to expire")
                    await self._run(exchange, attempt, passage)
            exchange.record.status = "ok"
        except Failure as failure:
            exchange.record.status, exchange.record.error = "failed", failure.kind
        finally:
            if exchange.record.attempts:
                self._accounts.settle(exchange.record, None)
        return bool(exchange.record.usage.cached_tokens)

    async def audit(
        self, judged: Exchange, check: UserCheck, request: Json, response: Json, into: Judgement
    ) -> bool | None:
        """Another backend's verdict on an answer. What that cost is added to the judgement."""
        route, name = judged.destination.route, check.audit or ""
        body, record = audit.question(name, request, response), new_record(AUDIT, judged.key)
        # The route's owner chose the judge, so the key need not be allowed to name it.
        key = judged.key and judged.key.model_copy(update={"routes": None})
        exchange = self._planner.size_up(CHAT, body, {}, key, record, is_trial=True)
        exchange.headers = judged.headers
        exchange.demand = replace(exchange.demand, local_only=must_stay_local(route, judged.demand))
        try:
            attempt = self._planner.next_attempt(exchange)
            return audit.verdict("".join((await self._run(exchange, attempt)).reader.transcript.text))
        finally:
            into.audits += record.attempts

    async def _run(self, exchange: Exchange, attempt: Attempt, passage: Passage | None = None) -> Passage:
        try:
            limit = await reserve(exchange, attempt, self._accounts.budgets, self._planner.router.estimates)
            passage = passage or CHAT.passage(exchange.call, Target(attempt.backend.abilities, limit, attempt.remedies))
            await attempt.send(passage, self._accounts.clock(attempt), None)
            attempt.record.outcome = "ok"
            return passage
        except Failure as failure:
            note_failure(exchange, attempt, failure)
            raise
        finally:
            self._accounts.settle_attempt(exchange, attempt)
