"""Naming a miss: why the backend reused less of a prompt than it might have."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from cache.difference import Change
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
    "engine_restarted": "Raise idle_unload, or set cache.persist.",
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
    sighting: Sighting, outlook: Outlook, forecaster: Forecaster, tokens: int, cached: int, now: float
) -> Miss | None:
    """None for a hit. To be called before the forecaster learns of this request."""
    turn, relative, rules = sighting.turn, sighting.relative, outlook.site.rules
    prompt, counter = turn.prompt, forecaster.counter
    scale = tokens / max(counter.prefix(prompt, len(prompt.segments)), 1)
    shelf = forecaster.shelves[outlook.site.replica]

    if (harm := sighting.harmful_difference) and relative:
        reusable = tokens * (prompt.ends[harm.at] + harm.shared_bytes + harm.resent_bytes) / max(prompt.size, 1)
        earlier = shelf.get(relative.chain[-1])
        had = earlier.tokens if earlier and earlier.segments == len(relative.prompt.segments) else reusable
        if cached < (min(had, tokens) if sighting.continues else reusable) - SLACK_TOKENS - rules.step_tokens:
            lost = (
                had if sighting.continues and harm.change in ("volatile_text", "key_order", "tool_order") else reusable
            )
            return Miss(harm.change, harm.at, max(round(min(lost, had, tokens)) - cached, 0))
        return None

    # The prompt is not at fault. Was there an intact prefix, here or where the conversation was before?
    length = max(outlook.held, sighting.shared if relative and relative.site else 0)
    holding = shelf.get(turn.chain[length]) if length else None
    is_exact = holding is not None and holding.segments == length
    intact = holding.tokens if holding and is_exact else scale * counter.prefix(prompt, length) * bool(length)
    if not sighting.continues and holding and length == outlook.held:
        intact = min(intact, outlook.due_tokens) if outlook.due_tokens or not rules.minimum_tokens else intact
    intact = round(min(intact, tokens))
    rounding = rules.step_tokens if cached else 0
    shortfall = intact * (HIT_SHARE if is_exact else ESTIMATED_HIT_SHARE) - rounding - cached
    if shortfall > 0 and intact - cached >= LEAST_LOSS_TOKENS:
        cause = _mishap(sighting, outlook, holding, intact, now)
        return Miss(cause, None, intact - cached) if cause != "first_seen" or sighting.continues else Miss(cause)
    is_new = intact < LEAST_LOSS_TOKENS and not sighting.continues
    return Miss("first_seen") if is_new and cached < min(tokens / 2, LEAST_LOSS_TOKENS) else None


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
