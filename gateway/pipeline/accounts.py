"""However an attempt or a request ends, this tells all that keep count: budgets, health, the router, the ledger."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Hashable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cache.recent import Recent
from gateway.failures import Failure
from gateway.ledger.budgets import BudgetKeeper
from gateway.ledger.journal import Journal
from gateway.ledger.observations import observed
from gateway.ledger.record import (
    AttemptRecord,
    CandidateRecord,
    CapabilitiesRecord,
    DecisionRecord,
    Record,
    copy_as,
)
from gateway.metrics.traffic import Metrics
from gateway.pipeline.charges import baseline_usd, budget_usd, record_usage
from gateway.pipeline.limits import OutputLimit, reserve
from gateway.pipeline.origin import Origin
from gateway.pipeline.ranker import AttemptPlan, Ranking
from gateway.pipeline.tool_savings import deferrable, priced_round
from gateway.pipeline.transfer import Transfer
from routing.router import Router
from routing.speed import EngineClock, Timing

if TYPE_CHECKING:
    from gateway.telemetry.spans import Traces

log = logging.getLogger(__name__)

MAX_RECORDED_BACKENDS = 10


class Accounts:
    def __init__(
        self, router: Router, budget_keeper: BudgetKeeper, journal: Journal, metrics: Metrics, traces: Traces | None
    ) -> None:
        self.traces = traces
        self._router = router
        self._budget_keeper = budget_keeper
        self._journal = journal
        self._metrics = metrics
        self._clocks: defaultdict[tuple[str, int], EngineClock] = defaultdict(EngineClock)
        self._moved_to_remote: Recent[Hashable, bool] = Recent(4096)

    async def reserve(self, plan: AttemptPlan) -> OutputLimit:
        """`charge` must follow."""
        return await reserve(plan, self._budget_keeper, self._router.estimates)

    def engine_clock(self, plan: AttemptPlan) -> EngineClock:
        return self._clocks[plan.profile.name, plan.replica]

    def charge(self, plan: AttemptPlan, attempt: AttemptRecord, transfer: Transfer | None, limit: OutputLimit) -> None:
        """Record what the attempt used and cost, and turn its reservation into spending."""
        if transfer:
            record_usage(plan, attempt, transfer, limit)
        if plan.profile.is_billed:
            key, usd = plan.request.caller.key_name or "", budget_usd(plan, attempt, transfer, limit)
            attempt.budget_usd = usd if usd > attempt.cost_usd else None
            self._budget_keeper.settle(key, limit.reservation, usd)
        if limit.is_set_by_budget and transfer and transfer.reader.transcript.finish_reason == "length":
            log.warning(
                "Request %s was cut at the %s tokens that its budget allowed", plan.request.id, limit.max_tokens
            )

    def close_attempt(
        self,
        plan: AttemptPlan,
        attempt: AttemptRecord,
        transfer: Transfer | None,
        error: BaseException | None,
        origin: Origin,
    ) -> None:
        """Tell the backend's health and the router's speeds, and add the attempt to its request's record."""
        record = origin.record
        if attempt.outcome in ("ok", "rejected"):
            plan.backend.succeeded(plan.replica)
        elif isinstance(error, Failure):
            log.warning("Request %s failed on %s: %s. %s", record.id, attempt.backend, attempt.error, attempt.cause)
            if error.is_backends_fault:
                # Only the kind is kept: status pages show it to everyone, and an upstream's words may quote the prompt.
                reason, key = error.kind.replace("_", " "), plan.request.caller.key_name
                is_outage = error.kind == "unavailable"
                plan.backend.failed(plan.replica, reason, error.retry_after_seconds, key, is_outage=is_outage)
        if transfer and transfer.sent_at and origin.is_client:
            if transfer.reader.finished:
                timing = _timing(attempt, transfer)
                self._router.estimates.add(plan.profile, plan.request.features, timing, time.monotonic())
            self._log_first_remote_attempt(plan, record)
        if attempt.deferral and transfer:
            attempt.deferral = priced_round(plan, attempt, attempt.deferral, transfer.reader.transcript)
        record.add(attempt)
        if origin.is_client and error is not None:  # the baseline for savings, unless a later attempt answers
            record.most_expensive_usd = baseline_usd(plan, attempt)

    def close_request(self, record: Record) -> None:
        """The request has ended."""
        now = time.time()
        record.seconds = now - record.at
        counts = observed([record])
        for observation, (good, count) in counts.items():
            self._router.learn(observation, good, count, now)
        self._journal.add(record, counts)
        self._metrics.count(record)

    def _log_first_remote_attempt(self, plan: AttemptPlan, record: Record) -> None:
        is_a_move = not plan.profile.local and any(profile.local for profile in plan.request.destination.profiles)
        if is_a_move and not self._moved_to_remote.get(record.conversation_key):
            self._moved_to_remote.put(record.conversation_key, True)
            log.info("Request %s goes to the paid backend %s: %s", record.id, plan.profile.name, plan.reason)


def record_ranking(record: Record, ranking: Ranking) -> None:
    """Of a long route only the leading backends are kept, so that a record stays small."""
    decision = ranking.decision
    candidates, excluded = decision.candidates[:MAX_RECORDED_BACKENDS], decision.excluded[:MAX_RECORDED_BACKENDS]
    record.decision = copy_as(DecisionRecord, replace(decision, candidates=candidates, excluded=excluded))
    kept = {each.backend for each in candidates} | {each.backend for each in excluded}
    record.capabilities = {
        each.profile.name: CapabilitiesRecord(each.profile.model, each.serves, each.context, each.tools, each.images)
        for each in ranking.snapshots
        # Of a cloud model, `replay` finds the context in the price table, and assumes tools and images.
        if each.profile.name in kept or not each.profile.traits.is_cloud or False in (each.tools, each.images)
    }


def record_answer(record: Record, plan: AttemptPlan, attempt: AttemptRecord) -> None:
    record.answer_with(attempt)
    if record.decision and all(each.backend != attempt.backend for each in record.decision.candidates):
        record.decision.candidates.append(copy_as(CandidateRecord, plan.candidate))  # `replay` needs its figures
    if plan.request.features.tools:
        record.deferrable = deferrable(plan, attempt)
    record.most_expensive_usd = baseline_usd(plan, attempt)


def _timing(attempt: AttemptRecord, transfer: Transfer) -> Timing:
    usage, reader = attempt.usage, transfer.reader
    return Timing(
        uncached_tokens=(usage.prompt_tokens or 0) - (usage.cached_tokens or 0),
        output_tokens=usage.completion_tokens or 0,
        seconds=transfer.seconds,
        engine_seconds=transfer.engine_seconds,
        prefill_seconds=transfer.first_token_seconds if reader.prefill_seconds is None else reader.prefill_seconds,
        drafts=reader.drafts,
    )
