"""One try on one backend. However its `with` block ends, it is settled exactly once."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Mapping
from functools import partial
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from gateway.causes import cause_of
from gateway.checks.review import Review
from gateway.dialects.base import ParsedRequest, Target, UpstreamRequest
from gateway.dialects.body import reading
from gateway.dialects.chat.other_apis import in_the_backends_api
from gateway.dialects.hints import Hints
from gateway.dialects.transcript import Transcript
from gateway.failures import Declined, Failure, MalformedToolCall, Overflow
from gateway.ledger.record import AttemptRecord, Judgement
from gateway.pipeline.accounts import Accounts
from gateway.pipeline.caching import Caching
from gateway.pipeline.cut_prompts import CutPrompts
from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.limits import OutputLimit
from gateway.pipeline.origin import Origin, Result
from gateway.pipeline.ranker import AttemptPlan
from gateway.pipeline.sink import Sink
from gateway.pipeline.transfer import Transfer

MAX_LEFT_OUT, MAX_LEFT_OUT_CHARS = 32, 64
_FORCES_A_CALL = re.compile(rb'^"required"|"type"\s*:\s*"(?:any|tool|function)"')


class Attempt:
    def __init__(
        self, plan: AttemptPlan, origin: Origin, accounts: Accounts, caching: Caching, cuts: CutPrompts
    ) -> None:
        profile, reason = plan.profile, origin.reason or plan.reason
        self._record = AttemptRecord(
            profile.name, profile.model, profile.local, plan.replica, reason, plan.follows_rejection
        )
        if deferral := plan.request.deferral:
            self._record.deferral = deferral.record(plan.request.parsed.prompt, Transcript())
        self._plan, self._origin = plan, origin
        self._accounts, self._caching, self._cuts = accounts, caching, cuts
        self._has_begun = asyncio.Event()
        self._hints = Hints()
        self._transfer: Transfer | None = None
        self._review: Review | None = None
        self._span = accounts.traces.attempt(plan) if accounts.traces and origin.runs_model else None

    def __enter__(self) -> Self:
        return self

    async def run(self, sink: Sink | None) -> Result:
        """Reserve, send, charge, check."""
        plan, origin = self._plan, self._origin
        if not origin.runs_model:
            return Result(plan, self._record, await self._send(OutputLimit(), sink), None)
        limit = await self._accounts.reserve(plan)
        try:
            transfer = await self._send(limit, sink)
        finally:  # before the checks, or one that asks a model would wait for this very reservation
            self._accounts.charge(plan, self._record, self._transfer, limit)
        if deferral := plan.request.deferral:
            deferral.set_searches_apart(transfer.reader.transcript)
            self._record.deferral = deferral.record(plan.request.parsed.prompt, transfer.reader.transcript)
        if origin.review and _can_be_judged(plan, transfer, limit):
            self._review = origin.review(plan, transfer.reader)
            await self._review.run(may_wait=not transfer.is_released)
        return Result(plan, self._record, transfer, self._review)

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        plan, origin, record = self._plan, self._origin, self._record
        self._caching.release(plan, self._has_begun)
        self._note_outcome(error)
        if isinstance(error, Failure):
            record.upstream_status, record.cause = error.upstream_status, cause_of(error)
            _name_the_backend(error, plan)
        if not origin.runs_model or record.error == "budget_spent":  # in the second case it was never made
            return
        if self._transfer and not isinstance(error, Overflow):  # a cut prompt's counts would mislead the estimates
            record.cache = self._caching.diagnose(plan, self._transfer, self._hints, record)
        self._accounts.close_attempt(plan, record, self._transfer, error, origin)
        if self._span:
            self._span.end(record, self._transfer.reader.transcript.finish_reason if self._transfer else None)

    async def _send(self, limit: OutputLimit, sink: Sink | None) -> Transfer:
        plan = self._plan
        if self._origin.build is None:
            self._hints = await self._caching.prepare(plan, self._has_begun)
        headers = plan.request.caller.headers
        target = Target(
            plan.capabilities, limit.max_tokens, plan.workarounds, headers, self._hints, limit.max_tool_uses
        )
        parsed, span_headers = plan.request.parsed, self._span.headers() if self._span else None
        build = partial(_built, self._origin.build or parsed.dialect.request_for, parsed, target, span_headers)
        self._transfer = Transfer(plan, await build(), build, self._accounts.engine_clock(plan), self._has_begun)
        left_out = self._transfer.upstream_request.left_out
        self._record.left_out = tuple(name[:MAX_LEFT_OUT_CHARS] for name in left_out[:MAX_LEFT_OUT])
        self._record.budget_max_tokens = limit.max_tokens if limit.is_set_by_budget else None
        if sink:
            sink.expect(self._record)
        try:
            await self._transfer.run(sink, self._cuts.is_at_risk(plan))
        except Overflow:
            await self._cuts.note_overflow(plan)
            raise
        if self._origin.build is None:
            await self._cuts.check(plan, self._transfer)
            if _lacks_a_forced_call(plan, self._transfer) and "tool_choice" not in self._record.left_out:
                self._record.left_out += ("tool_choice",)
                if sink:
                    sink.expect(self._record)
                    sink.note_headers(plan.profile.name, self._transfer.headers)
        return self._transfer

    def _note_outcome(self, error: BaseException | None) -> None:
        record, check_set_id = self._record, self._plan.request.destination.route.check_set.id
        if self._review:
            record.judgement = self._review.judgement()
        if error is None:
            if self._origin.review and not self._review:
                record.judgement = Judgement(check_set_id=check_set_id, is_void=True)
            record.outcome = "rejected" if record.judgement and record.judgement.is_rejection else "ok"
        elif isinstance(error, MalformedToolCall):
            record.outcome, record.error = "rejected", error.kind
            record.judgement = Judgement(passed=False, rejected_by="tool_calls", check_set_id=check_set_id)
        elif isinstance(error, Failure):
            record.outcome, record.error = "failed", error.kind


async def _built(
    build: Callable[[ParsedRequest, Target], UpstreamRequest],
    parsed: ParsedRequest,
    target: Target,
    span_headers: Mapping[str, str] | None,
) -> UpstreamRequest:
    def translated() -> UpstreamRequest:
        with reading("request body"):  # translation reads parts that parsing passed over
            return in_the_backends_api(build(parsed, target), target, parsed.translations)

    sent = await off_the_loop_if_large(parsed.size_bytes, translated)
    return replace(sent, headers={**sent.headers, **span_headers}) if span_headers else sent


def _lacks_a_forced_call(plan: AttemptPlan, transfer: Transfer) -> bool:
    """Some servers take any `tool_choice` for `auto`, and only their answer shows it."""
    said, choice = transfer.reader.transcript, plan.request.parsed.fields.get("tool_choice")
    if choice is None or said.calls or said.has_other_content or said.finish_reason != "stop":
        return False
    return b"allowed_tools" not in bytes(choice) and bool(_FORCES_A_CALL.search(choice))


def _can_be_judged(plan: AttemptPlan, transfer: Transfer, limit: OutputLimit) -> bool:
    """Not an embedding, a search for tools, or an answer that was cut off through no fault of the model's."""
    if (deferral := plan.request.deferral) and deferral.wants_another_round(transfer.reader.transcript):
        return False
    finish_reason = transfer.reader.transcript.finish_reason
    was_cut_off = finish_reason == "content_filter" or (finish_reason == "length" and limit.is_set_by_client_or_budget)
    return plan.request.features.service == "chat" and not was_cut_off


def _name_the_backend(failure: Failure, plan: AttemptPlan) -> None:
    """In a message that the client will see, and without the backend's secrets, which a provider may quote."""
    failure.message = plan.backend.config.without_secrets(failure.message)
    if not isinstance(failure, Overflow | Declined) and failure.kind != "budget_spent":
        failure.message = f"{plan.profile.name}: {failure.message.removeprefix(f'{plan.profile.name} ')}"
