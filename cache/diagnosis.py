"""Naming a miss: why the backend reused less of a prompt than it might have."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from cache.difference import Change, Difference
from cache.forecast import Forecaster, Outlook
from cache.history import Sighting
from cache.index import Holding

Mishap = Literal[
    "first_seen", "settings_changed", "backend_switched", "expired", "engine_restarted", "below_minimum", "evicted"
]
Cause = Change | Mishap

FIXES: dict[Cause, str] = {
    "first_seen": "Nothing had asked this backend to keep the prefix. Normal once; else mark it, or set cache.repair.",
    "volatile_text": "Move the time, id or counter to the end of the prompt, or set cache.move_volatile.",
    "key_order": "Serialise JSON with its keys in a fixed order.",
    "tool_order": "Send the tools in a fixed order, or set cache.repair.",
    "tools_changed": "Send the same tools on every turn, and narrow them with tool_choice.",
    "system_changed": "Keep the instructions fixed, and add what is new as a later message.",
    "history_edited": "Only append to the history. If it must be trimmed, trim seldom and much.",
    "settings_changed": "Keep tool_choice, thinking and template settings the same within a conversation.",
    "backend_switched": "The conversation moved; its record says why. A rule can keep it on one backend.",
    "expired": "Ask for a longer cache lifetime, or set cache.keep_warm.",
    "engine_restarted": "Set cache.persist, raise idle_unload, or give the models more memory to share.",
    "below_minimum": "The shared prefix is shorter than this provider caches. Put all stable text first.",
    "evicted": "The engine dropped an intact prefix: give it more cache memory, or fewer conversations at once.",
}

SLACK_TOKENS = 8
"""Templates end a prompt in ways that the next one does not repeat."""
HIT_SHARE = 0.9
"""Of a prefix whose count is known. Less is expected of one that had to be estimated."""
ESTIMATED_HIT_SHARE = 0.6
LEAST_LOSS_TOKENS = 32


class Miss(Struct, frozen=True):
    cause: Cause
    at: int | None = None
    """The segment where the prompt first diverged, if it did."""
    lost_tokens: int = 0


def diagnose(
    sighting: Sighting, outlook: Outlook, forecaster: Forecaster, tokens: int, cached: int, page_tokens: int, now: float
) -> Miss | None:
    """None for a hit. To be called before the forecaster learns of this request."""
    harm = sighting.harmful_difference
    # A mere lookalike's difference is beside the point if the cache knows this prompt further than that.
    if harm and sighting.relative and (sighting.continues or outlook.held <= harm.at):
        earlier = forecaster.shelves[outlook.site.replica].get(sighting.relative.chain[-1])
        is_exact = earlier is not None and earlier.segments == len(sighting.relative.prompt.segments)
        had = earlier.tokens if earlier and is_exact else None
        return _of_a_change(sighting, harm, had, tokens, cached, outlook.site.rules.step_tokens)
    return _of_an_intact_prefix(sighting, outlook, forecaster, tokens, cached, page_tokens, now)


def _of_a_change(
    sighting: Sighting, harm: Difference, had: int | None, tokens: int, cached: int, step_tokens: int
) -> Miss | None:
    """`had`: the tokens of the earlier prompt, if they are known."""
    prompt = sighting.turn.prompt
    reusable = tokens * (prompt.ends[harm.at] + harm.shared_bytes + harm.resent_bytes) / max(prompt.size, 1)
    earlier = min(had or reusable, tokens)
    if sighting.continues and sighting.relative:
        # If the change made the prompt longer, more than the earlier one's count can be cached and history still lost.
        length = min(len(sighting.relative.prompt.segments), len(prompt.segments))
        added = tokens * (1 - prompt.ends[length] / max(prompt.size, 1))
        wanted = max(earlier, tokens - added / ESTIMATED_HIT_SHARE)
    else:
        wanted = reusable - SLACK_TOKENS
    if cached >= wanted - step_tokens:
        return None
    is_all_resent = sighting.continues and harm.change in ("volatile_text", "key_order", "tool_order")
    return Miss(harm.change, harm.at, max(round(earlier if is_all_resent else min(reusable, earlier)) - cached, 0))


def _of_an_intact_prefix(
    sighting: Sighting, outlook: Outlook, forecaster: Forecaster, tokens: int, cached: int, page_tokens: int, now: float
) -> Miss | None:
    """The prompt is not at fault. Was there a prefix to reuse, here or where the conversation was before?"""
    prompt, relative, rules, counter = sighting.turn.prompt, sighting.relative, outlook.site.rules, forecaster.counter
    length = max(outlook.held, sighting.shared if relative and relative.site else 0)
    holding = forecaster.shelves[outlook.site.replica].get(sighting.turn.chain[length]) if length else None
    counted = holding.tokens if holding and holding.segments == length else None
    if sighting.continues and relative and relative.chain[-1] == sighting.turn.chain[length]:
        counted = counted or relative.tokens
    scale = tokens / max(counter.prefix(prompt, len(prompt.segments)), 1)
    intact = counted or scale * counter.prefix(prompt, length) * bool(length)
    if not sighting.continues and holding and length == outlook.held:
        intact = min(intact, outlook.due_tokens) if outlook.due_tokens or not rules.minimum_tokens else intact
    intact = round(min(intact, tokens))

    if intact - cached >= (SLACK_TOKENS if counted else LEAST_LOSS_TOKENS):
        cause = _mishap(sighting, outlook, holding, intact, now)
        allowed = (
            _allowed_loss(cause, sighting, length, intact, page_tokens)
            if counted
            else intact * (1 - ESTIMATED_HIT_SHARE)
        )
        if intact - cached > allowed + rules.step_tokens * bool(cached):
            return Miss(cause, None, intact - cached) if cause != "first_seen" or sighting.continues else Miss(cause)
    is_new = intact < LEAST_LOSS_TOKENS and not sighting.continues
    return Miss("first_seen") if is_new and cached < min(tokens / 2, LEAST_LOSS_TOKENS) else None


def _allowed_loss(cause: Mishap, sighting: Sighting, length: int, intact: int, page_tokens: int) -> float:
    """Engines keep whole pages, and templates rewrite a little, so only a known cause is named for a small loss."""
    if cause in ("backend_switched", "engine_restarted", "expired", "settings_changed"):
        return SLACK_TOKENS
    # Other conversations keep a long preamble warm, which must not hide the loss of everything after it.
    prompt = sighting.turn.prompt
    own = intact * (1 - prompt.ends[min(prompt.preamble, length)] / max(prompt.ends[length], 1))
    return max(min(intact * (1 - HIT_SHARE), own / 2), SLACK_TOKENS + page_tokens - 1)


def _mishap(sighting: Sighting, outlook: Outlook, holding: Holding | None, intact: int, now: float) -> Mishap:
    site, was = outlook.site, sighting.relative.site if sighting.relative else None
    has_moved = sighting.continues and was and (was.backend, was.replica) != (site.backend, site.replica)
    if intact < site.rules.minimum_tokens:
        return "below_minimum"
    if holding is None:
        return "backend_switched" if has_moved else "first_seen"
    if holding.epoch != site.epoch:
        return "engine_restarted"
    if holding.has_expired(now):
        return "expired"
    return "settings_changed" if holding.settings != sighting.turn.settings else "evicted"
