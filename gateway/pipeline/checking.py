"""Judging an answer by its route's checks. A checker that fails or hangs gives no verdict, and loses no answer."""

from __future__ import annotations

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from msgspec import Struct

from backends.config import Timeouts
from backends.interface import BackendError
from backends.relay import Relay
from gateway.config.checks import is_loopback
from gateway.dialects.asked import answer_of, asked_of, chat_response
from gateway.dialects.body import Json
from gateway.failures import Failure
from gateway.ledger.record import Judgement
from gateway.pipeline.attempt import Attempt, all_of
from gateway.pipeline.exchange import Exchange
from routing.checks.built_in import BUILT_IN
from routing.checks.schemas import matches
from routing.config import UserCheck
from routing.filters import must_stay_local

log = logging.getLogger(__name__)

Audit = Callable[[Exchange, UserCheck, Json, Json, Judgement], Awaitable[bool | None]]


class _Verdict(Struct):
    accepted: bool


class Checker:
    def __init__(self, audit: Audit) -> None:
        self._relay = Relay()
        self._audit = audit

    async def close(self) -> None:
        await self._relay.close()

    def at_once(self, exchange: Exchange, attempt: Attempt) -> Judgement:
        """By the checks that need only the answer."""
        route, call = exchange.destination.route, exchange.call
        judgement = Judgement(gate=route.gate, is_void=attempt.was_cut_short or call.dialect.service != "chat")
        if judgement.is_void or not attempt.passage:
            return judgement
        answer = answer_of(attempt.passage.reader.transcript)
        with suppress(msgspec.ValidationError, Failure, TimeoutError):
            asked = asked_of(call, answer, attempt.profile.engine == "cloud")
            for check in route.checks:
                if isinstance(check, str):
                    judgement.note(check, BUILT_IN[check](answer, asked))
                elif check.regex is not None and not answer.calls:
                    judgement.note("regex", None if matches(check.regex, answer.text) else "it does not match")
                if judgement.passed is False:
                    return judgement
            if not any(isinstance(check, UserCheck) and check.http for check in route.checks):
                return judgement
        judgement.passed = None  # as yet, or for good
        return judgement

    def calls_out(self, exchange: Exchange, attempt: Attempt, judgement: Judgement) -> list[UserCheck]:
        """The checks still to be asked: every `http` one, and each `audit` for its share of answers."""
        if judgement.passed is False or judgement.is_void:
            return []
        return [
            check
            for check in exchange.destination.route.checks
            if isinstance(check, UserCheck)
            and (check.http or (check.audit and random.random() < check.share))
            and _may_see(check, exchange, attempt)
        ]

    async def ask(self, exchange: Exchange, attempt: Attempt, checks: list[UserCheck], judgement: Judgement) -> None:
        assert attempt.passage, "only an answer is checked"
        call, reader = exchange.call, attempt.passage.reader
        response = chat_response(reader.transcript, reader.answer_id, attempt.profile.model)
        is_complete = True
        for check in checks:
            accepted = None
            with suppress(TimeoutError, BackendError, Failure, msgspec.DecodeError, UnicodeDecodeError):
                async with asyncio.timeout(check.timeout):
                    request, _ = call.dialect.as_chat(call, with_history=True)
                    if check.audit:
                        accepted = await self._audit(exchange, check, request, response, judgement)
                    else:
                        accepted = await self._post(exchange, attempt, check, request, response)
            if accepted is None:
                log.warning("Request %s got no verdict from its %s check", exchange.record.id, check.kind)
                is_complete &= bool(check.audit)
            elif check.audit:
                judgement.audited = accepted
            else:
                judgement.note("http", None if accepted else "your check rejected it")
            if accepted is False:
                return
        if not is_complete:
            judgement.passed = None

    async def _post(
        self, exchange: Exchange, attempt: Attempt, check: UserCheck, request: Json, response: Json
    ) -> bool:
        record = exchange.record
        about = {"request_id": record.id, "backend": attempt.profile.name, "task": record.task}
        body = msgspec.json.encode({**about, "request": request, "response": response})
        answer = await self._relay.post(
            check.http or "", body, {}, Timeouts(), reuse_connection=False, stream=False, on_close=lambda: None
        )
        try:
            if answer.status != 200:
                raise BackendError(f"it answered {answer.status}")
            return msgspec.json.decode(await all_of(answer), type=_Verdict).accepted
        finally:
            answer.close()


def _may_see(check: UserCheck, exchange: Exchange, attempt: Attempt) -> bool:
    """A model is no judge of itself, and a private request stays here."""
    judge = exchange.policy.profiles[check.audit] if check.audit else None
    if judge and judge.model == attempt.profile.model:
        return False
    is_here = judge.local if judge else is_loopback(check.host)
    return is_here or not must_stay_local(exchange.destination.route, exchange.demand)
