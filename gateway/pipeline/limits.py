"""Fitting an answer's length to what a backend has room for, and to what a budget can pay."""

from __future__ import annotations

from gateway.ledger.budgets import Budgets
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.exchange import Exchange
from routing.allowance import Ask
from routing.estimates import Estimates

UNKNOWN_MAX_OUTPUT_TOKENS = 32_768
"""What is set aside for a paid answer that neither the client nor the price table limits."""
LEAST_UNMEASURED_TOKENS = 16


async def reserve(exchange: Exchange, attempt: Attempt, budgets: Budgets, estimates: Estimates) -> int | None:
    """Set the attempt's money aside. Returns a limit to send in place of the client's, if that must be lowered."""
    call, candidate, abilities = exchange.call, attempt.candidate, attempt.backend.abilities
    room = _room_tokens(exchange, attempt)
    limit = room if room and call.max_tokens and room < call.max_tokens else None
    attempt.is_limited = call.max_tokens is not None and limit is None
    caps = exchange.policy.caps(exchange.key)
    if not (caps and attempt.profile.is_billed):
        return limit

    most = limit or call.max_tokens
    if most is None:
        most = abilities.max_output or room or UNKNOWN_MAX_OUTPUT_TOKENS

    def ask() -> Ask:
        least = estimates.output_tokens(attempt.profile, exchange.demand, assumed=LEAST_UNMEASURED_TOKENS)
        rates = attempt.profile.price.rates(candidate.prompt_tokens)
        return Ask(rates, candidate.prompt_tokens, most * call.choices, least)

    attempt.hold = await budgets.reserve(exchange.record.key or "", caps, ask)
    affordable = max(attempt.hold.output_tokens // call.choices, 1)
    attempt.is_limited |= affordable < most
    return min(affordable, room or affordable) if affordable < most else limit


def _room_tokens(exchange: Exchange, attempt: Attempt) -> int | None:
    abilities = attempt.backend.abilities
    room = exchange.exact_room_tokens.get(attempt.profile.name)
    if room is None and (context := abilities.context):
        # The estimate may be too high. Where that could cut an answer short, ask for what would fit a prompt of half
        # the size: the engine then stops by itself, or refuses with the exact counts.
        prompt = attempt.candidate.prompt_tokens
        room, generous = context - prompt, max(context - prompt // 2, 1)
        if room < context // 4 or (exchange.call.max_tokens or 0) <= generous:
            room = generous
    return min((each for each in (room, abilities.max_output) if each), default=None)
