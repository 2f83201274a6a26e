"""A client's request, from its body to its record. `_answer` is its whole life when all goes well."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress

from gateway.access import Headers
from gateway.causes import cause_of
from gateway.config.model import KeyConfig
from gateway.config.starter import TRIAL_ADVICE, is_trial
from gateway.dialects.base import Dialect
from gateway.failures import ClientLeft, Failure
from gateway.ledger.record import Record
from gateway.limits.limiter import Limiter
from gateway.limits.window import Ask
from gateway.pipeline.accounts import Accounts
from gateway.pipeline.analyzer import Analyzer
from gateway.pipeline.checker import Checker
from gateway.pipeline.keep_warm import KeepWarm
from gateway.pipeline.origin import Origin, Result
from gateway.pipeline.request import Caller, RequestContext
from gateway.pipeline.rounds import Rounds
from gateway.pipeline.sink import Client
from gateway.pipeline.voting import Voting

log = logging.getLogger(__name__)

SHUTDOWN_NOTICE_SECONDS = 1.0
"""A client that is not reading cannot hold up a shutdown."""


class Pipeline:
    def __init__(
        self,
        analyzer: Analyzer,
        rounds: Rounds,
        voting: Voting,
        checker: Checker,
        keep_warm: KeepWarm,
        accounts: Accounts,
        limiter: Limiter,
    ) -> None:
        self._analyzer = analyzer
        self._rounds = rounds
        self._voting = voting
        self._checker = checker
        self._keep_warm = keep_warm
        self._accounts = accounts
        self._limiter = limiter

    async def serve(
        self, client: Client, dialect: Dialect, key: KeyConfig | None, headers: Headers, record: Record
    ) -> None:
        """However it ends, the client gets an answer or an error, and the ledger gets its record."""
        try:
            await self._answer(client, dialect, Caller.of(key, headers), record)
        except ClientLeft:
            pass  # its record stays `cancelled`
        except Failure as failure:
            await _refuse(client, record, failure.without_frames())
        except asyncio.CancelledError:
            if not client.has_left:  # the time to drain has run out
                notice = Failure("unavailable", "Stoker is shutting down. Send the request again.")
                with suppress(TimeoutError):
                    async with asyncio.timeout(SHUTDOWN_NOTICE_SECONDS):
                        await _refuse(client, record, notice)
        except Exception:  # a fault of ours must still end in an error and a record, never in a clean-looking stream
            log.exception("Request %s hit a fault in Stoker", record.id)
            await _refuse(client, record, Failure("internal", f"Stoker failed on request {record.id}; see its log."))
        finally:
            client.unwatch()
            self._limiter.release(record)
            self._accounts.close_request(record)

    async def _answer(self, client: Client, dialect: Dialect, caller: Caller, record: Record) -> None:
        record.task, record.run = caller.task, caller.run  # so that even a body that cannot be read counts under them
        request = await self._analyzer.analyze(dialect, await client.body(), caller, record.id)
        await self._admit(request, record)
        self._analyzer.commit(request, record)
        try:
            self._keep_warm.resumed(request)
            client.watch(record, request.parsed.stream)
            result = await self._execute(request, client, record)
            self._rounds.commit(result, record)
            await client.finish(record, result.transfer.unsent)
            record.status = "ok"
        finally:
            self._analyzer.finish(request, record)
        if not record.example:
            self._keep_warm.answered(result)
        if result.review and not result.review.is_finished:
            self._checker.finish_later(result.review, record, request.original.size_bytes)

    async def _admit(self, request: RequestContext, record: Record) -> None:
        """Raises if the request would take its key past a limit."""
        if (key := request.caller.key) and key.limits:
            record.route, record.requested_model = request.features.route, request.features.requested_model
            await self._limiter.admit(Ask(record.id, key.name, key.limits, request.features.prompt_tokens))

    async def _execute(self, request: RequestContext, client: Client, record: Record) -> Result:
        executor = self._voting if request.destination.route.strategy == "agree" else self._rounds
        try:
            return await executor.execute(request, client, Origin(record, is_client=True, review=self._checker.review))
        except Failure as failure:
            failure.advice = TRIAL_ADVICE if is_trial(request.policy.config) else ""
            raise
        finally:
            if (key := request.caller.key) and key.limits:
                await self._limiter.release_everywhere(record)


async def _refuse(client: Client, record: Record, failure: Failure) -> None:
    record.fail(failure.kind, cause_of(failure))
    await client.refuse(record, failure)
