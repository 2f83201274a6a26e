"""Naming a miss: why the backend reused less of a prompt than it might have."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from cache.difference import Change, Difference
from cache.history import PrefixMatch
from cache.index import CacheEntry
from cache.prediction import CachePrediction, CachePredictor

CacheCause = Literal[
    "first_seen", "settings_changed", "backend_switched", "expired", "engine_restarted", "below_minimum", "evicted"
]
Cause = Change | CacheCause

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
    match: PrefixMatch,
    prediction: CachePrediction,
    predictor: CachePredictor,
    tokens: int,
    cached: int,
    page_tokens: int,
    now: float,
) -> Miss | None:
    """None for a hit. To be called before the predictor learns of this request."""
    harm = match.harmful_difference
    # The difference from a merely similar prompt does not matter if the cache holds this one beyond that point.
    if harm and match.earlier_turn and (match.continues or prediction.held <= harm.at):
        earlier = predictor.indexes[prediction.cache_id.replica].get(match.earlier_turn.chain[-1])
        is_exact = earlier is not None and earlier.segments == len(match.earlier_turn.prompt.segments)
        had = earlier.tokens if earlier and is_exact else None
        return _of_a_change(match, harm, had, tokens, cached, prediction.cache_id.rules.step_tokens)
    return _of_an_intact_prefix(match, prediction, predictor, tokens, cached, page_tokens, now)


def _of_a_change(
    match: PrefixMatch, harm: Difference, had: int | None, tokens: int, cached: int, step_tokens: int
) -> Miss | None:
    """`had`: the tokens of the earlier prompt, if they are known."""
    prompt = match.turn.prompt
    reusable = tokens * (prompt.ends[harm.at] + harm.shared_bytes + harm.resent_bytes) / max(prompt.size, 1)
    earlier = min(had or reusable, tokens)
    if match.continues and match.earlier_turn:
        # If the change made the prompt longer, more than the earlier one's count can be cached and history still lost.
        length = min(len(match.earlier_turn.prompt.segments), len(prompt.segments))
        added = tokens * (1 - prompt.ends[length] / max(prompt.size, 1))
        wanted = max(earlier, tokens - added / ESTIMATED_HIT_SHARE)
    else:
        wanted = reusable - SLACK_TOKENS
    if cached >= wanted - step_tokens:
        return None
    is_all_resent = match.continues and harm.change in ("volatile_text", "key_order", "tool_order")
    return Miss(harm.change, harm.at, max(round(earlier if is_all_resent else min(reusable, earlier)) - cached, 0))


def _of_an_intact_prefix(
    match: PrefixMatch,
    prediction: CachePrediction,
    predictor: CachePredictor,
    tokens: int,
    cached: int,
    page_tokens: int,
    now: float,
) -> Miss | None:
    """The prompt is not at fault. Was there a prefix to reuse, here or where the conversation was before?"""
    prompt, earlier_turn = match.turn.prompt, match.earlier_turn
    rules, counter = prediction.cache_id.rules, predictor.counter(match.turn)
    length = max(prediction.held, match.shared if earlier_turn and earlier_turn.cache_id else 0)
    entry = predictor.indexes[prediction.cache_id.replica].get(match.turn.chain[length]) if length else None
    counted = entry.tokens if entry and entry.segments == length else None
    if match.continues and earlier_turn and earlier_turn.chain[-1] == match.turn.chain[length]:
        counted = counted or earlier_turn.tokens
    scale = tokens / max(counter.prefix(prompt, len(prompt.segments)), 1)
    intact = counted or scale * counter.prefix(prompt, length) * bool(length)
    if not match.continues and entry and length == prediction.held:
        intact = (
            min(intact, prediction.nominal_tokens) if prediction.nominal_tokens or not rules.minimum_tokens else intact
        )
    intact = round(min(intact, tokens))

    if intact - cached >= (SLACK_TOKENS if counted else LEAST_LOSS_TOKENS):
        cause = _cache_cause(match, prediction, entry, intact, now)
        allowed = (
            _allowed_loss(cause, match, length, intact, page_tokens) if counted else intact * (1 - ESTIMATED_HIT_SHARE)
        )
        if intact - cached > allowed + rules.step_tokens * bool(cached):
            return Miss(cause, None, intact - cached) if cause != "first_seen" or match.continues else Miss(cause)
    is_new = intact < LEAST_LOSS_TOKENS and not match.continues
    return Miss("first_seen") if is_new and cached < min(tokens / 2, LEAST_LOSS_TOKENS) else None


def _allowed_loss(cause: CacheCause, match: PrefixMatch, length: int, intact: int, page_tokens: int) -> float:
    """Engines keep whole pages, and templates rewrite a little, so only a known cause is named for a small loss."""
    if cause in ("backend_switched", "engine_restarted", "expired", "settings_changed"):
        return SLACK_TOKENS
    # Other conversations keep a long preamble warm, which must not hide the loss of everything after it.
    prompt = match.turn.prompt
    own = intact * (1 - prompt.ends[min(prompt.preamble, length)] / max(prompt.ends[length], 1))
    return max(min(intact * (1 - HIT_SHARE), own / 2), SLACK_TOKENS + page_tokens - 1)


def _cache_cause(
    match: PrefixMatch, prediction: CachePrediction, entry: CacheEntry | None, intact: int, now: float
) -> CacheCause:
    cache_id, was = prediction.cache_id, match.earlier_turn.cache_id if match.earlier_turn else None
    has_moved = match.continues and was and (was.backend, was.replica) != (cache_id.backend, cache_id.replica)
    if intact < cache_id.rules.minimum_tokens:
        return "below_minimum"
    if entry is None:
        return "backend_switched" if has_moved else "first_seen"
    if entry.epoch != cache_id.epoch:
        return "engine_restarted"
    if entry.has_expired(now):
        return "expired"
    return "settings_changed" if entry.settings != match.turn.settings_digest else "evicted"
