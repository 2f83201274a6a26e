"""The one way to call a model: rank, try the best backend, and rank again, until an answer stands."""

from __future__ import annotations

from contextlib import suppress

from backends.interface import BackendError
from gateway.dialects.counting import count_request
from gateway.failures import Failure, NeedsCount
from gateway.pipeline.accounts import Accounts, record_answer, record_ranking
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.caching import Caching
from gateway.pipeline.cut_prompts import CutPrompts
from gateway.pipeline.origin import Origin, Result
from gateway.pipeline.ranker import AttemptPlan, Ranker
from gateway.pipeline.request import RequestContext
from gateway.pipeline.retry import RetryState
from gateway.pipeline.sink import Sink
from gateway.pipeline.snapshots import flow_of
from gateway.pipeline.transfer import failure_of
from gateway.policy import CurrentPolicy


class Executor:
    def __init__(self, current_policy: CurrentPolicy, ranker: Ranker, accounts: Accounts, caching: Caching) -> None:
        self._current_policy = current_policy
        self._ranker = ranker
        self._accounts = accounts
        self._caching = caching
        self._cuts = CutPrompts()

    async def execute(
        self, request: RequestContext, sink: Sink | None, origin: Origin, retry: RetryState | None = None
    ) -> Result:
        """An answer that passed its checks, or else the best of those that did not. Raises `Failure` if there is none.

        A stream goes to `sink` as it comes. Without a sink, the answer is read whole. `retry` carries on
        from an earlier round.
        """
        retry, rejected = retry or RetryState(request, only_backend=origin.backend), list[Result]()
        try:
            while True:
                result = await self._try_next(request, sink, origin, retry)
                if result and result.stands:
                    break
                if result:
                    rejected.append(result)
                    retry.note_rejection(result.plan.profile.name)
        except Failure:
            if not rejected or (sink and sink.has_content):
                raise
            result = max(reversed(rejected), key=lambda each: each.merit)
        if origin.runs_model and not origin.is_vote:
            record_answer(origin.record, result.plan, result.attempt)
        return result

    async def _try_next(
        self, request: RequestContext, sink: Sink | None, origin: Origin, retry: RetryState
    ) -> Result | None:
        """None if the backends should be ranked again. Raises `Failure` if no further attempt could do better."""
        plan = self._plan(request.under(self._current_policy()), origin, retry)
        try:
            if plan.backend.state != "ready" and plan.profile.name not in retry.loads_awaited:
                retry.loads_awaited.add(plan.profile.name)
                await self._await_load(plan, origin)
                return None  # an engine tells what it can do only once it runs, which may change the ranking
            with Attempt(plan, origin, self._accounts, self._caching, self._cuts) as attempt:
                result = await attempt.run(sink)
        except NeedsCount:
            retry.counted_tokens[plan.profile.name] = await self._count_prompt(plan, origin)
            return None
        except Failure as failure:
            replicas = len(plan.backend.status().replicas)
            is_worth_retrying = retry.note_failure(plan.profile.name, plan.replica, replicas, failure)
            if is_worth_retrying and not (sink and sink.has_content):
                return None
            raise
        self._ranker.note_answered(plan, retry)
        return result

    def _plan(self, request: RequestContext, origin: Origin, retry: RetryState) -> AttemptPlan:
        """Every attempt is ranked afresh, so failover, escalation and reloads all go through the same filters."""
        ranking, record = self._ranker.rank(request, retry, explore=origin.is_client), origin.record
        if origin.is_client and not (record.attempts or origin.is_vote):
            if record.decision is None:
                self._ranker.commit(request, ranking)
            record_ranking(record, ranking)
        plan = self._ranker.plan(request, ranking, retry)
        if origin.holds_stream:
            plan.candidate.hold = "everything"
        return plan

    async def _await_load(self, plan: AttemptPlan, origin: Origin) -> None:
        try:
            await plan.backend.ready(flow_of(plan.request))
        except BackendError as error:
            with Attempt(plan, origin, self._accounts, self._caching, self._cuts):  # a failed load is a failed attempt
                raise failure_of(error) from None

    async def _count_prompt(self, plan: AttemptPlan, origin: Origin) -> int:
        """Zero if the provider does not tell."""
        counting = Origin(origin.record, build=count_request, runs_model=False)
        with suppress(Failure), Attempt(plan, counting, self._accounts, self._caching, self._cuts) as attempt:
            return (await attempt.run(None)).transfer.reader.usage.prompt_tokens or 0
        return 0
