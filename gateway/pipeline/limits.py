"""Fitting an answer's length to what a backend has room for, and to what a budget can pay."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from cache.prompt import Segment
from gateway.config.prices import listed_price
from gateway.dialects.counting import can_count
from gateway.dialects.exposure import bytes_beside_the_prompt, drafts_per_choice, exposure_of
from gateway.failures import NeedsCount
from gateway.ledger.budgets import BudgetKeeper, Reservation
from gateway.pipeline.ranker import AttemptPlan
from routing.allowance import (
    TOOLS_PREAMBLE_TOKENS,
    Exposure,
    ReservationRequest,
    TextTokens,
    is_worth_counting,
    reservation_for,
    text_tokens,
)
from routing.estimates import Estimates

UNKNOWN_MAX_OUTPUT_TOKENS = 131_072
"""What is set aside for a paid answer that neither the client nor the price table limits."""
WIDELY_ACCEPTED_MAX_TOKENS = 32_768
"""The most that a budget sends as such an answer's limit: a model may refuse one that is above its own."""
LEAST_UNMEASURED_TOKENS = 16
MESSAGE_TOKENS = 20
"""For a message's role, markup and ids."""
COUNT_MARGIN = 1.02
"""Providers say that a count made beforehand may differ a little from the bill's."""


class OutputLimit(Struct, frozen=True):
    max_tokens: int | None = None
    """To send in place of the client's, if that must be lowered."""
    is_set_by_client_or_budget: bool = False
    """And not by the backend's room. So an answer that it cuts is no fault of the model."""
    reservation: Reservation | None = None
    is_set_by_budget: bool = False
    max_tool_uses: int | None = None


async def reserve(plan: AttemptPlan, budget_keeper: BudgetKeeper, estimates: Estimates) -> OutputLimit:
    """Set the attempt's money aside, waiting for it if need be."""
    request, parsed = plan.request, plan.request.parsed
    room = _room_tokens(plan)
    configured = _limit_in_place_of_the_clients(plan)
    asked = configured or parsed.max_tokens
    is_clients_limit = asked is not None and not (room and room < asked)
    lowered = configured if is_clients_limit or not asked else room
    budgets = request.policy.budgets_for(request.caller.key)
    if not (budgets and plan.profile.is_billed):
        return OutputLimit(lowered, is_clients_limit)

    most = lowered or parsed.max_tokens
    if most is None:
        most = plan.capabilities.max_output or room or UNKNOWN_MAX_OUTPUT_TOKENS
        room = room or WIDELY_ACCEPTED_MAX_TOKENS
    answers = parsed.choices * drafts_per_choice(parsed.fields)
    # Several embeddings are not bound by one context.
    context = plan.capabilities.context if request.features.service == "chat" else None
    exposure, text = _prompt_to_pay_for(plan)
    prices = [plan.profile.price, *filter(None, map(listed_price, exposure.other_models))]

    def wanted() -> ReservationRequest:
        least = estimates.output_tokens(plan.profile, request.features, assumed=LEAST_UNMEASURED_TOKENS)
        by_model = [reservation_for(price, exposure, text, context, most * answers, least) for price in prices]
        return replace(
            by_model[0],
            most_prompt_usd=sum(each.most_prompt_usd for each in by_model),
            output_token_usd=max(each.output_token_usd for each in by_model),
        )

    if plan.counted_tokens is None and can_count(parsed, plan.capabilities):
        left_usd = budget_keeper.left_usd(budgets) or 0.0
        if plan.candidate.cost_usd < left_usd and is_worth_counting(wanted(), left_usd):
            raise NeedsCount
    reservation = await budget_keeper.reserve(request.caller.key_name or "", budgets, wanted)
    affordable = max(reservation.output_tokens // answers, 1)
    max_tool_uses = (reservation.is_tight and exposure.tool_uses) or None
    if affordable < most:
        return OutputLimit(min(affordable, room or affordable), True, reservation, True, max_tool_uses)
    return OutputLimit(lowered, is_clients_limit, reservation, max_tool_uses=max_tool_uses)


def _limit_in_place_of_the_clients(plan: AttemptPlan) -> int | None:
    """The backend's own, if it has one. After a search for tools, it is what the earlier rounds have left."""
    asked, deferral = plan.request.parsed.max_tokens, plan.request.deferral
    configured = None if asked == 0 else plan.backend.config.max_tokens
    if deferral and deferral.output_tokens and (limit := configured or asked):
        return max(limit - deferral.output_tokens, 1)
    return configured


def _prompt_to_pay_for(plan: AttemptPlan) -> tuple[Exposure, TextTokens]:
    extra = {name: Raw(msgspec.json.encode(value)) for name, value in plan.backend.config.extra_body.items()}
    exposure, prompt = exposure_of({**plan.request.parsed.fields, **extra}), plan.request.parsed.prompt
    if plan.prediction.lengthens_marks:
        exposure = replace(exposure, cache_hours=max(exposure.cache_hours, 1))
    if plan.counted_tokens:
        tokens = round(plan.counted_tokens * COUNT_MARGIN)
        return replace(exposure, images=0, has_files=False, has_stored_prompt=False), TextTokens(tokens, tokens)
    counted = None if exposure.has_stored_prompt else _counted_before(plan)
    known_tokens, segments = counted or (TOOLS_PREAMBLE_TOKENS * prompt.has_tools, prompt.segments)
    if not any(each.has_media for each in segments):  # counted already, or only a tool's arguments that look like it
        exposure = replace(exposure, images=0, has_files=False)
    known_tokens += MESSAGE_TOKENS * len(segments) + bytes_beside_the_prompt(plan.request.parsed.fields)
    known_tokens += sum(map(len, extra.values()))
    return exposure, text_tokens([each.text for each in segments], known_tokens)


def _counted_before(plan: AttemptPlan) -> tuple[int, Sequence[Segment]] | None:
    """If this prompt extends one that this backend has counted: that count with its answer's, and what is new."""
    match, earlier = plan.request.match, plan.request.match.earlier_turn
    if not (earlier and earlier.tokens and earlier.cache_id == plan.prediction.cache_id):
        return None
    if not (match.continues and match.shared == len(earlier.prompt.segments)):
        return None
    return earlier.tokens + earlier.answer_tokens, plan.request.parsed.prompt.segments[match.shared :]


def _room_tokens(plan: AttemptPlan) -> int | None:
    capabilities, room = plan.capabilities, plan.exact_room_tokens
    if room is None and (context := capabilities.context):
        # The prompt's size is an estimate, and may be twice the truth. With 7,000 estimated of 8,000, a limit of 1,000
        # could cut an answer that had room for 4,500. So where little seems left, or the client's own limit might fit,
        # allow the generous figure: the engine then stops by itself, or refuses with the exact counts.
        prompt = plan.candidate.prompt_tokens
        room, generous = context - prompt, max(context - prompt // 2, 1)
        if room < context // 4 or (plan.request.parsed.max_tokens or 0) <= generous:
            room = generous
    return min((each for each in (room, capabilities.max_output) if each), default=None)
