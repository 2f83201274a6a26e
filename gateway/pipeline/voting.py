"""A client's request on a route with `strategy: agree`. Routing says whom to ask, and the executor asks them."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace as with_fields

import msgspec
from msgspec.structs import replace

from gateway.checks.answer import answer_of
from gateway.dialects.reader import Reader
from gateway.failures import Failure, Overflow, Refused
from gateway.ledger.record import AttemptRecord
from gateway.pipeline.accounts import record_answer, record_ranking
from gateway.pipeline.ballots import CUT_OFF, Choices, agreement_record, vote_of
from gateway.pipeline.charges import reference_usd
from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.origin import Origin, Result
from gateway.pipeline.ranker import Ranker, Ranking
from gateway.pipeline.request import RequestContext
from gateway.pipeline.retry import no_backend_message
from gateway.pipeline.rounds import Rounds
from gateway.pipeline.sink import Sink
from routing.agreement_poll import Abstention, Ask, Ballot, Conclusion, Plan, next_step
from routing.inputs import Profile
from routing.votes import Vote

_UNFINISHED = Conclusion(None, "unconfirmed", "the request ended before it had an answer")


class Voting:
    def __init__(self, ranker: Ranker, executor: Rounds) -> None:
        self._ranker = ranker
        self._executor = executor

    async def execute(self, request: RequestContext, sink: Sink, origin: Origin) -> Result:
        """As `Executor.execute`. Every call is an attempt on the origin's record."""
        if request.features.pinned:
            return await self._executor.execute(request, sink, origin)
        ranking, record = self._ranker.rank(request), origin.record
        plan = self._ranker.plan_vote(request, ranking, explore=True)
        if request.features.service != "chat":
            return await self._executor.execute(_for_one_model(request, ranking, plan.reference), sink, origin)
        if not ranking.decision.candidates:
            return await self._executor.execute(request, sink, origin)  # which says why
        self._ranker.commit_vote(request, plan)
        record_ranking(record, ranking)
        poll = _Poll(self._executor, request, sink, origin, plan)
        conclusion = _UNFINISHED
        try:
            while isinstance(step := next_step(plan, poll.ballots), Ask):
                await poll.ask(step)
            conclusion = step
            result = poll.answer_of(conclusion)
        finally:
            record.agreement = agreement_record(plan, poll.ballots, conclusion)
        record_answer(record, result.plan, result.attempt)
        record.most_expensive_usd = reference_usd(plan.reference, ranking, result.attempt)
        return result


class _Poll:
    """The calls of one request."""

    def __init__(self, executor: Rounds, request: RequestContext, sink: Sink, origin: Origin, plan: Plan) -> None:
        self.ballots: list[Ballot] = []
        self._executor, self._request, self._sink, self._origin, self._plan = executor, request, sink, origin, plan
        self._results: dict[str, Result] = {}
        self._failures: dict[str, Failure] = {}
        self._choices = Choices()

    async def ask(self, step: Ask) -> None:
        """If this is cancelled, each call is too, and is booked before it returns."""
        async with asyncio.TaskGroup() as calls:
            for profile in step.profiles:
                calls.create_task(self._call(profile.name, step))
        for profile in step.profiles:
            self.ballots.append(await self._ballot(profile, step))
            if profile.name in self._failures and self._sink.has_content:
                raise self._failures[profile.name]

    def answer_of(self, conclusion: Conclusion) -> Result:
        if conclusion.backend:
            return self._results[conclusion.backend]
        failure = self._failures.get(self._plan.reference.name) or [*self._failures.values()][-1]
        if not isinstance(failure, Overflow | Refused):  # clients act on the very words of those
            reasons = [each.message for each in reversed(self._failures.values())]
            if self._plan.obstacle:
                reasons.append(f"{self._plan.reference.name}: {self._plan.obstacle}")
            message = no_backend_message(self._request.features.route, reasons)
            raise Failure(failure.kind, message, retry_after_seconds=failure.retry_after_seconds)
        raise failure

    async def _call(self, backend: str, step: Ask) -> None:
        origin = replace(self._origin, backend=backend, reason=step.reason, is_vote=True, holds_stream=step.is_held)
        sink = _Withheld(self._sink) if step.is_held else self._sink
        try:
            self._results[backend] = await self._executor.execute(self._request, sink, origin)
        except Failure as failure:
            self._failures[backend] = failure.without_frames()

    async def _ballot(self, profile: Profile, step: Ask) -> Ballot:
        if (result := self._results.get(profile.name)) is None:
            cause = self._failures[profile.name].kind.replace("_", " ")
            return Ballot(profile, step.role, abstained="failed", cause=cause)
        ballot = Ballot(profile, step.role, abstained=_abstention(result), is_sent=result.transfer.is_released)
        if ballot.abstained or not self._plan.panel_id:  # without voters there is nothing to compare it with
            return ballot
        cast = await self._vote(result.transfer.reader)
        return (
            replace(ballot, abstained="unreadable")
            if cast is None
            else replace(ballot, choice=self._choices.number(cast))
        )

    async def _vote(self, reader: Reader) -> Vote | None:
        parsed = self._request.original
        with suppress(Failure, msgspec.DecodeError, RecursionError):  # a request that only a native API can take
            size_bytes = parsed.size_bytes + reader.output_bytes
            return await off_the_loop_if_large(size_bytes, vote_of, parsed, answer_of(reader.transcript))
        return None


class _Withheld:
    """The sink of an answer that may not be the one that is served."""

    has_content = False

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def expect(self, attempt: AttemptRecord) -> None:
        pass

    def note_headers(self, backend: str, headers: Mapping[str, str]) -> None:
        self._sink.note_headers(backend, headers)

    async def write(self, events: bytes, reader: Reader, backend: str) -> None:
        raise Failure("upstream_error", "its answer is too long to be held for a vote")


def _abstention(result: Result) -> Abstention | None:
    if result.attempt.outcome == "rejected":
        return "rejected"
    return "cut_off" if result.transfer.reader.transcript.finish_reason in CUT_OFF else None


def _for_one_model(request: RequestContext, ranking: Ranking, reference: Profile) -> RequestContext:
    """Vectors of different models cannot be mixed, so nothing stands in for a reference that makes them."""
    known = [each.profile for each in ranking.snapshots if each.serves == request.features.service]
    might = [each.profile for each in ranking.snapshots if each.serves is None]
    if reference not in (known or might):
        return request
    return replace(request, destination=with_fields(request.destination, profiles=(reference,)))
