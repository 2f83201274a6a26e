"""However an attempt or a request ends, this tells all that keep count: budgets, health, the router, the ledger."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Hashable

from msgspec.structs import replace

from cache.prompt import BYTES_PER_TOKEN
from cache.recent import Recent
from gateway.failures import Failure
from gateway.ledger.budgets import BudgetKeeper, Reservation
from gateway.ledger.journal import Journal
from gateway.ledger.observations import observed
from gateway.ledger.record import (
    AttemptRecord,
    CapabilitiesRecord,
    DecisionRecord,
    DraftsRecord,
    Record,
    UsageRecord,
    copy_as,
)
from gateway.metrics.traffic import Metrics
from gateway.pipeline.limits import OutputLimit, reserve
from gateway.pipeline.origin import Origin
from gateway.pipeline.ranker import AttemptPlan, Ranking
from gateway.pipeline.transfer import Transfer
from routing.decision import INABILITIES
from routing.price import Usage
from routing.router import Router
from routing.speed import EngineClock, Timing

log = logging.getLogger(__name__)

MAX_ANSWER_ID_CHARS = 200


class Accounts:
    def __init__(self, router: Router, budget_keeper: BudgetKeeper, journal: Journal, metrics: Metrics) -> None:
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

    def charge(
        self, plan: AttemptPlan, attempt: AttemptRecord, transfer: Transfer | None, reservation: Reservation | None
    ) -> None:
        """Record what the attempt used and cost, and turn its reservation into spending."""
        if transfer:
            _record_usage(plan, attempt, transfer)
        if plan.profile.is_billed:
            self._budget_keeper.settle(plan.request.caller.key_name or "", reservation, attempt.cost_usd)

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
            log.warning("Request %s failed on %s: %s", record.id, attempt.backend, attempt.error)
            if error.is_backends_fault:
                # Only the kind is kept: status pages show it to everyone, and an upstream's words may quote the prompt.
                plan.backend.failed(plan.replica, error.kind.replace("_", " "), error.retry_after_seconds)
        if transfer and transfer.sent_at and origin.is_client:
            if transfer.reader.finished:
                timing = _timing(attempt, transfer)
                self._router.estimates.add(plan.profile, plan.request.features, timing, time.monotonic())
            self._log_first_remote_attempt(plan, record)
        record.add(attempt)
        if origin.is_client and error is not None:  # the baseline for savings, unless a later attempt answers
            record.most_expensive_usd = _on_the_most_expensive_usd(plan.ranking, attempt)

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
    record.decision = copy_as(DecisionRecord, ranking.decision)
    record.capabilities = {
        each.profile.name: CapabilitiesRecord(each.profile.model, each.serves, each.context, each.tools, each.images)
        for each in ranking.snapshots
    }


def record_answer(record: Record, plan: AttemptPlan, attempt: AttemptRecord) -> None:
    record.answer_with(attempt)
    record.most_expensive_usd = _on_the_most_expensive_usd(plan.ranking, attempt)


def _record_usage(plan: AttemptPlan, attempt: AttemptRecord, transfer: Transfer) -> None:
    """What a provider may bill, but did not report, is estimated."""
    reader = transfer.reader
    attempt.answer_id = (reader.answer_id or "")[:MAX_ANSWER_ID_CHARS].replace("\0", "") or None
    attempt.seconds, attempt.engine_seconds = transfer.seconds, transfer.engine_seconds
    attempt.first_token_seconds = transfer.first_token_seconds
    if not transfer.may_be_billed:
        return
    usage = reader.usage
    if usage.prompt_tokens is None or usage.completion_tokens is None or not reader.finished:
        attempt.cost_basis = "estimated"
        usage = replace(
            usage,
            prompt_tokens=plan.candidate.prompt_tokens if usage.prompt_tokens is None else usage.prompt_tokens,
            completion_tokens=max(usage.completion_tokens or 0, -(-reader.output_bytes // BYTES_PER_TOKEN)),
        )
    attempt.usage = copy_as(UsageRecord, usage)
    attempt.drafts = copy_as(DraftsRecord, reader.drafts) if reader.drafts else None
    attempt.cost_usd = plan.profile.price.cost_usd(usage, transfer.engine_seconds)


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


def _on_the_most_expensive_usd(ranking: Ranking, answer: AttemptRecord) -> float:
    """On the most expensive backend that could have answered, with the cache that the conversation would have had."""
    if not answer.cost_usd:
        return 0.0
    decision, usage = ranking.decision, answer.usage
    unable = {each.backend for each in decision.excluded if each.kind in INABILITIES}
    able = [snapshot for snapshot in ranking.snapshots if snapshot.profile.name not in unable]
    costs = [answer.cost_usd]
    for snapshot in able:
        if snapshot.profile.price.tiers and snapshot.profile.name != answer.backend:
            cached = min(max(snapshot.warm_tokens, usage.cached_tokens or 0), usage.prompt_tokens or 0)
            there = Usage(usage.prompt_tokens, usage.completion_tokens, cached)
            costs.append(snapshot.profile.price.cost_usd(there, 0))
    if not any(snapshot.profile.price.tiers for snapshot in able):  # engines' time can only be compared by estimates
        loaded = {snapshot.profile.name for snapshot in able if not snapshot.load_seconds} - {answer.backend}
        costs += [each.cost_usd for each in decision.candidates if each.measured and each.backend in loaded]
    return max(costs)
