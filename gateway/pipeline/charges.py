"""What an attempt used and cost, what a budget must count for it, and what it would have cost elsewhere."""

from __future__ import annotations

import time

from msgspec.structs import replace

from cache.prompt import BYTES_PER_TOKEN
from gateway.billing import bill_for
from gateway.config.prices import listed_price
from gateway.dialects.usage import extras_in
from gateway.ledger.record import AttemptRecord, DraftsRecord, ExtrasRecord, UsageRecord, copy_as
from gateway.pipeline.limits import OutputLimit
from gateway.pipeline.ranker import AttemptPlan, Ranking
from gateway.pipeline.transfer import Transfer
from routing.bill import Extras
from routing.decision import INABILITIES
from routing.inputs import Profile
from routing.names import named, without_tag
from routing.price import Price, Usage

MAX_ANSWER_ID_CHARS = 200
THINKING_TOKENS_PER_SECOND = 100
"""For the time that an interrupted call ran with nothing to show."""
FASTEST_TOKENS_PER_SECOND = 500
TOKENS_BEFORE_STOPPING = 4096
"""A provider that is sending nothing may be slow to notice that the client has left."""
TOKENS_IN_FLIGHT = 500
"""One that is sending notices at once, but has by then written more than has arrived: a second's worth at most."""


def record_usage(plan: AttemptPlan, attempt: AttemptRecord, transfer: Transfer, limit: OutputLimit) -> None:
    """What a provider may bill, but did not report, is estimated."""
    reader, profile = transfer.reader, plan.profile
    attempt.answer_id = recordable_id(reader.answer_id)
    attempt.seconds, attempt.engine_seconds = transfer.seconds, transfer.engine_seconds
    attempt.first_token_seconds = transfer.first_token_seconds
    if not transfer.may_be_billed:
        return
    usage = reader.usage
    is_exact = _was_counted(transfer)
    if not is_exact:
        written = -(-reader.output_bytes // BYTES_PER_TOKEN) + _unseen_tokens(plan, transfer, limit)
        usage = replace(
            usage,
            prompt_tokens=plan.candidate.prompt_tokens if usage.prompt_tokens is None else usage.prompt_tokens,
            completion_tokens=max(usage.completion_tokens or 0, written),
        )
    attempt.usage = copy_as(UsageRecord, usage)
    attempt.drafts = copy_as(DraftsRecord, reader.drafts) if reader.drafts else None
    if profile.price.tiers:
        extras = extras_in(reader.report, reader.service_tier, reader.hosted_calls)
        extras = extras if reader.finished else replace(extras, cost_usd=None)
        if not extras.searches and extras.cost_usd is None and _searches_untold(plan, attempt):
            extras = replace(extras, searches=1, unknown=(*extras.unknown, "web_search"))
        attempt.extras = None if extras == Extras() else copy_as(ExtrasRecord, extras)
        attempt.cost_usd, is_priced = bill_for(profile, attempt, time.time() - transfer.seconds)
        is_exact = is_priced and (is_exact or extras.cost_usd is not None)
    else:
        attempt.cost_usd = profile.price.cost_usd(usage, transfer.engine_seconds)
    attempt.cost_basis = "reported" if is_exact else "estimated"


def recordable_id(answer_id: str | None) -> str | None:
    return (answer_id or "")[:MAX_ANSWER_ID_CHARS].replace("\0", "") or None


def budget_usd(plan: AttemptPlan, attempt: AttemptRecord, transfer: Transfer | None, limit: OutputLimit) -> float:
    """The attempt's cost, or where the provider may have billed more than was seen, the most that it can have."""
    if not (transfer and transfer.may_be_billed and limit.reservation) or _was_counted(transfer):
        return attempt.cost_usd
    if attempt.extras and attempt.extras.cost_usd is not None:
        return attempt.cost_usd
    reservation, reader = limit.reservation, transfer.reader
    usd, token_usd = attempt.cost_usd, reservation.wanted.output_token_usd
    written = attempt.usage.completion_tokens or 0
    if reader.usage.prompt_tokens is None and (reader.began or transfer.was_abandoned):
        usd = max(usd, reservation.wanted.ample_prompt_usd + written * token_usd)
    if reader.began or transfer.was_abandoned:
        usd += reservation.wanted.fees_usd
    return usd + _most_unseen_tokens(plan, transfer, max(reservation.output_tokens - written, 0)) * token_usd


def _most_unseen_tokens(plan: AttemptPlan, transfer: Transfer, allowed: int) -> int:
    """Of the further tokens that the call was allowed to write."""
    reader = transfer.reader
    most = TOKENS_IN_FLIGHT if reader.began and transfer.was_abandoned else 0
    if _may_have_thought(plan, transfer):
        if not (plan.request.parsed.stream or reader.finished):  # a provider goes on with a plain answer that is left
            return allowed
        most += round(transfer.seconds * FASTEST_TOKENS_PER_SECOND) + (0 if reader.began else TOKENS_BEFORE_STOPPING)
    return min(most, allowed)


def baseline_usd(plan: AttemptPlan, answer: AttemptRecord) -> float:
    """What savings are measured against: the same tokens, with the cache that the conversation would have had.

    That is on the model that the client asked for, if it has a price, and else on the most expensive backend that could
    have answered.
    """
    if not answer.cost_usd:
        return 0.0
    decision, usage, asked = plan.ranking.decision, answer.usage, plan.request.features.requested_model

    def elsewhere_usd(price: Price, warm_tokens: int) -> float:
        cached = min(max(warm_tokens, usage.cached_tokens or 0), usage.prompt_tokens or 0)
        return price.cost_usd(Usage(usage.prompt_tokens, usage.completion_tokens, cached), 0)

    requested = named(plan.request.destination.profiles, asked) if asked != plan.request.destination.name else []
    if plan.profile in requested:
        return answer.cost_usd
    for snapshot in plan.ranking.snapshots:
        if snapshot.profile in requested and snapshot.profile.price.tiers:
            return elsewhere_usd(snapshot.profile.price, snapshot.warm_tokens)
    if asked and asked != plan.request.destination.name and (price := listed_price(without_tag(asked))):
        return elsewhere_usd(price, plan.prediction.warm_tokens)

    unable = {each.backend for each in decision.excluded if each.kind in INABILITIES}
    able = [snapshot for snapshot in plan.ranking.snapshots if snapshot.profile.name not in unable]
    costs = [answer.cost_usd]
    for snapshot in able:
        if snapshot.profile.price.tiers and snapshot.profile.name != answer.backend:
            costs.append(elsewhere_usd(snapshot.profile.price, snapshot.warm_tokens))
    if not any(snapshot.profile.price.tiers for snapshot in able):  # engines' time can only be compared by estimates
        loaded = {snapshot.profile.name for snapshot in able if not snapshot.load_seconds} - {answer.backend}
        costs += [each.cost_usd for each in decision.candidates if each.measured and each.backend in loaded]
    return max(costs)


def reference_usd(reference: Profile, ranking: Ranking, answer: AttemptRecord) -> float:
    """What agreement's savings are measured against: the same tokens on the reference, with the cache it would have."""
    if answer.backend == reference.name:
        return answer.cost_usd
    if not reference.price.tiers:  # an engine's time can only be estimated
        return next((each.cost_usd for each in ranking.decision.candidates if each.backend == reference.name), 0.0)
    usage, warm_tokens = answer.usage, next(each.warm_tokens for each in ranking.snapshots if each.profile is reference)
    cached = min(warm_tokens, usage.prompt_tokens or 0)
    return reference.price.cost_usd(Usage(usage.prompt_tokens, usage.completion_tokens, cached), 0)


def _was_counted(transfer: Transfer) -> bool:
    """Whether the provider told the whole call's tokens. A stream may be cut between its last word and its usage."""
    reader = transfer.reader
    return reader.finished and reader.usage.prompt_tokens is not None and reader.usage.completion_tokens is not None


def _searches_untold(plan: AttemptPlan, attempt: AttemptRecord) -> bool:
    """OpenAI's search models charge for a search that their answers do not report."""
    is_asked = "web_search_options" in plan.request.parsed.fields and "web_search_options" not in attempt.left_out
    return plan.profile.model.startswith("openai/") and (is_asked or "-search-" in plan.profile.model)


def _may_have_thought(plan: AttemptPlan, transfer: Transfer) -> bool:
    """Whether an uncounted call may have written what was never seen: thinking, or an answer that is not streamed."""
    if not transfer.reader.began:
        return transfer.was_abandoned and plan.request.features.service == "chat"
    return plan.capabilities.thinks or listed_price(plan.profile.model) is None


def _unseen_tokens(plan: AttemptPlan, transfer: Transfer, limit: OutputLimit) -> int:
    if not (plan.profile.is_billed and _may_have_thought(plan, transfer)):
        return 0
    tokens = round((transfer.first_token_seconds or transfer.seconds) * THINKING_TOKENS_PER_SECOND)
    most = limit.max_tokens or plan.request.parsed.max_tokens or plan.capabilities.max_output
    return min(tokens, most or tokens)
