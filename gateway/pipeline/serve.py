"""A request's life. `serve` is the whole of it; everything else in the gateway is a step that it calls."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress

from backends.interface import BackendError
from gateway.config.model import KeyConfig
from gateway.dialects.base import Dialect, Target
from gateway.dialects.body import reading
from gateway.failures import Failure
from gateway.pipeline.accounts import Accounts
from gateway.pipeline.attempt import Attempt, failure_of
from gateway.pipeline.checking import Checker
from gateway.pipeline.client import Client
from gateway.pipeline.exchange import Exchange, new_record
from gateway.pipeline.failover import note_failure
from gateway.pipeline.holding import holding_for
from gateway.pipeline.keep_warm import KeepWarm
from gateway.pipeline.limits import reserve
from gateway.pipeline.planner import Planner
from gateway.pipeline.verdicts import Verdicts

log = logging.getLogger(__name__)

FAREWELL_SECONDS = 1.0
"""A client that is not reading cannot hold up a shutdown."""


class Pipeline:
    def __init__(
        self, planner: Planner, accounts: Accounts, checker: Checker, verdicts: Verdicts, keep_warm: KeepWarm
    ) -> None:
        self._planner = planner
        self._accounts = accounts
        self._checker = checker
        self._verdicts = verdicts
        self._keep_warm = keep_warm

    async def serve(self, client: Client, dialect: Dialect, key: KeyConfig | None) -> None:
        """An admitted request: parse, fingerprint and shape it, get an answer, relay that, and settle."""
        record = client.record = new_record(dialect.endpoint, key)
        exchange = None
        try:
            exchange = self._planner.size_up(dialect, await client.body(), client.headers, key, record)
            self._accounts.open(exchange)
            self._keep_warm.resumed(exchange)
            client.watch(exchange.call.stream)

            attempt = await self._answer(exchange, client)

            record.answer_with(attempt.record)
            await client.finish(attempt.unsent, attempt.record)
            record.status = "ok"
            self._keep_warm.answered(exchange, attempt)
            if attempt.late_checks:
                self._verdicts.await_checks(exchange, attempt, self._checker)
        except Failure as failure:
            record.status, record.error = "failed", failure.kind
            await client.refuse(failure)
        except asyncio.CancelledError:
            if not client.has_left:  # the time to drain has run out
                record.status, record.error = "failed", "unavailable"
                with suppress(TimeoutError):
                    async with asyncio.timeout(FAREWELL_SECONDS):
                        await client.refuse(Failure("unavailable", "Stoker is shutting down. Send the request again."))
        except Exception:  # a fault of ours must still end in an error and a record, never in a clean-looking stream
            log.exception("Request %s hit a fault in Stoker", record.id)
            record.status, record.error = "failed", "internal"
            await client.refuse(Failure("internal", f"Stoker failed on request {record.id}; see its log."))
        finally:
            client.unwatch()
            self._accounts.settle(record, exchange)

    async def _answer(self, exchange: Exchange, client: Client) -> Attempt:
        """Try the best candidate, and rank again, until an answer stands or nothing is left worth trying."""
        rejected: list[Attempt] = []
        while True:
            attempt = None
            try:
                attempt = await self._choose(exchange)
                await self._try(exchange, attempt, client)
            except Failure as failure:
                if attempt and note_failure(exchange, attempt, failure) and not client.has_content:
                    continue
                if rejected and not client.has_content:
                    return max(reversed(rejected), key=lambda each: each.merit)
                raise
            finally:
                if attempt:
                    self._accounts.settle_attempt(exchange, attempt)
            if attempt.record.outcome == "ok" or attempt.is_released:
                return attempt
            rejected.append(attempt)
            exchange.note_rejection(attempt.profile.name)

    async def _choose(self, exchange: Exchange) -> Attempt:
        """An engine tells what it can do only once it runs, so a choice that had to be started is made again."""
        started: set[str] = set()
        while True:
            attempt = self._planner.next_attempt(exchange)
            if attempt.backend.name in started or attempt.backend.state == "ready":
                return attempt
            started.add(attempt.backend.name)
            try:
                await attempt.backend.ready()
            except BackendError as error:
                note_failure(exchange, attempt, failure_of(error))
                self._accounts.settle_attempt(exchange, attempt)

    async def _try(self, exchange: Exchange, attempt: Attempt, client: Client) -> None:
        """Reserve, repair, send, check."""
        call, accounts = exchange.call, self._accounts
        limit = await reserve(exchange, attempt, accounts.budgets, self._planner.router.estimates)
        hints = await accounts.caching.prepare(exchange, attempt)
        target = Target(attempt.backend.abilities, limit, attempt.remedies, client.headers, hints)
        with reading("request body"):  # translation reads parts that parsing passed over
            passage = call.dialect.passage(call, target)
        exchange.record.left_out = attempt.record.left_out = tuple(name[:64] for name in passage.left_out[:32])
        await attempt.send(
            passage, accounts.clock(attempt), client if call.stream else None, holding_for(exchange, attempt)
        )

        judgement = attempt.record.judgement = self._checker.at_once(exchange, attempt)
        checks = self._checker.calls_out(exchange, attempt, judgement)
        if attempt.is_released:
            attempt.late_checks = checks  # they can change nothing now, so the stream's end does not wait for them
        elif checks:
            accounts.charge(exchange, attempt)  # or an audit would wait for this very attempt's reservation
            await self._checker.ask(exchange, attempt, checks, judgement)
        attempt.record.outcome = "rejected" if judgement.is_rejection else "ok"
