"""A request's life. `serve` is the whole of it; everything else in the gateway is a step that it calls."""

from __future__ import annotations

import asyncio
import logging
from urllib.parse import quote

from backends.interface import BackendError
from gateway.accounts import Accounts
from gateway.attempt import Attempt, failure_of
from gateway.client import Client
from gateway.config.model import KeyConfig
from gateway.dialects.base import Dialect, Passage, Target
from gateway.dialects.refresh import refresh_of
from gateway.exchange import Exchange, new_record
from gateway.failover import note_failure
from gateway.failures import Failure
from gateway.keep_warm import KeepWarm
from gateway.ledger.record import REFRESH
from gateway.limits import reserve
from gateway.planner import Planner

log = logging.getLogger(__name__)


class Pipeline:
    def __init__(self, planner: Planner, accounts: Accounts) -> None:
        self.keep_warm = KeepWarm(self._refresh)
        self._planner = planner
        self._accounts = accounts

    async def serve(self, client: Client, dialect: Dialect, key: KeyConfig | None) -> None:
        """An admitted request: parse and fingerprint, find its shape, get an answer, relay it, settle."""
        record, exchange = new_record(dialect.endpoint, key), None
        client.reply_headers["x-stoker-request-id"] = record.id
        try:
            exchange = self._planner.size_up(dialect, await client.body(), client.headers, key, record)
            self._accounts.open(exchange)
            self.keep_warm.resumed(exchange)
            client.reply_headers["x-stoker-shape"] = exchange.demand.shape
            client.watch(exchange.call.stream)

            answer = await self._answer(exchange, client)

            client.reply_headers["x-stoker-backend"] = record.backend or ""
            if exchange.call.stream:
                await client.end_stream(answer)
            else:
                client.reply_headers["x-stoker-cost-usd"] = f"{record.cost_usd:.12f}".rstrip("0").rstrip(".")
                await client.answer(answer)
            record.status = "ok"
        except Failure as failure:
            record.status, record.error = "failed", failure.kind
            await client.refuse(failure)
        except asyncio.CancelledError:
            if not client.has_left:
                raise
        except Exception:  # a fault of ours must still end in an error and a record, never in a clean-looking stream
            log.exception("Request %s hit a fault in Stoker", record.id)
            record.status, record.error = "failed", "internal"
            await client.refuse(Failure("internal", f"Stoker failed on request {record.id}; see its log."))
        finally:
            client.unwatch()
            self._accounts.settle(record, exchange)

    async def _answer(self, exchange: Exchange, client: Client) -> bytes:
        """Try the best candidate, and rank again, until one answers or none is left."""
        call = exchange.call
        while True:
            attempt = await self._choose(exchange)
            try:
                limit = await reserve(exchange, attempt, self._accounts.budgets, self._planner.router.estimates)
                hints = await self._accounts.caching.prepare(exchange, attempt)
                target = Target(attempt.backend.abilities, limit, attempt.remedies, client.headers, hints)
                passage = call.dialect.passage(call, target)
                _name_left_out(passage, exchange, client)
                answer = await attempt.send(passage, self._accounts.clock(attempt), client if call.stream else None)
                attempt.record.outcome = "ok"
                self.keep_warm.answered(exchange, attempt)
                return answer
            except Failure as failure:
                if not note_failure(exchange, attempt, failure) or client.has_content:
                    raise
            finally:
                self._accounts.settle_attempt(exchange, attempt)

    async def _choose(self, exchange: Exchange) -> Attempt:
        """An engine tells what it can do only once it runs, so a choice that had to be started is made again."""
        started: set[str] = set()
        while True:
            attempt = self._planner.next_attempt(exchange)
            if attempt.backend.name in started or attempt.backend.status().state == "ready":
                return attempt
            started.add(attempt.backend.name)
            try:
                await attempt.backend.ready()
            except BackendError as error:
                note_failure(exchange, attempt, failure_of(error))
                self._accounts.settle_attempt(exchange, attempt)

    async def _refresh(self, last: Exchange, answered: Attempt) -> bool:
        """A request of Stoker's own, under the same rules, budget and ledger as the one whose cache it renews."""
        passage = refresh_of(answered.passage) if answered.passage else None
        if not (passage and self._planner.policy.config.cache.keep_warm):
            return False
        exchange, attempt = last.again(REFRESH), None
        try:
            candidates = self._planner.decide(exchange).candidates
            candidate = next((each for each in candidates if each.backend == answered.profile.name), None)
            if candidate and candidate.cached_tokens:
                attempt = self._planner.attempt_on(exchange, candidate, "its cache was about to expire")
                await reserve(exchange, attempt, self._accounts.budgets, self._planner.router.estimates)
                await attempt.send(passage, self._accounts.clock(attempt), None)
                attempt.record.outcome = exchange.record.status = "ok"
        except Failure as failure:
            exchange.record.status, exchange.record.error = "failed", failure.kind
            if attempt:
                note_failure(exchange, attempt, failure)
        finally:
            if attempt:
                self._accounts.settle_attempt(exchange, attempt)
                self._accounts.settle(exchange.record, None)
        return bool(exchange.record.usage.cached_tokens)


def _name_left_out(passage: Passage, exchange: Exchange, client: Client) -> None:
    exchange.record.left_out = names = tuple(quote(name[:64]) for name in passage.left_out[:32])
    client.reply_headers.pop("x-stoker-left-out", None)
    if names:
        client.reply_headers["x-stoker-left-out"] = ", ".join(names)
