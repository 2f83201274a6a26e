"""Noticing, from its counts, that a server has answered only a part of a prompt.

A server cuts a prompt at its limit, and then counts just that many tokens. Or it leaves out whole old messages, and
then counts fewer than the text can possibly have. So does one that counts only what was not in its cache.
"""

from __future__ import annotations

import logging
import time
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from cache.prompt import Prompt
from gateway.failures import Overflow
from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.prompt_counts import LEAST_TELLING_TOKENS, RISK_MARGIN, Counts, counts_of, least_tokens_in
from gateway.pipeline.ranker import AttemptPlan
from gateway.pipeline.transfer import Transfer
from routing.filters import ESTIMATE_MARGIN

log = logging.getLogger(__name__)

SMALLEST_CONTEXT = 2048
"""No server is taken to cut at less, unless its context is known. A prompt of fewer bytes is not looked at."""
LOOK_SECONDS = 300.0
"""How often a server that tells its context only while the model is loaded is asked for it."""
_ADVICE = {
    "ollama": "Use `engine: ollama` with a `context`, or start Ollama with a larger OLLAMA_CONTEXT_LENGTH",
    "lm-studio": "Load the model with a larger context length in LM Studio",
}
_ANY_ADVICE = "Start the server with a larger context (for Ollama, use `engine: ollama`, or set OLLAMA_CONTEXT_LENGTH)"
_ROUNDING_TOKENS = 4
"""Some servers keep a few tokens more or less than their limit."""
_SMALLEST_OLLAMA_CONTEXT = 256
_MARKUP_TOKENS = 4
"""Around each message."""


class _Seen(Struct):
    """What one backend's answers have shown."""

    longest: int = 0
    """The most tokens that it has read of a whole prompt."""
    context: int | None = None
    counts_cached_tokens: bool = False
    counts_only_unseen: bool = False
    """Then a short count shows nothing, as it may have kept any part of a prompt."""
    next_look: float = 0.0


class CutPrompts:
    def __init__(self) -> None:
        self._seen: defaultdict[tuple[str, str], _Seen] = defaultdict(_Seen)

    def is_at_risk(self, plan: AttemptPlan) -> bool:
        """Whether the server is known to cut, and this prompt may be too long for it."""
        if not plan.backend.capabilities.cuts_long_prompts:
            return False
        seen = self._seen[plan.profile.identity]
        safe_tokens = seen.context or max(SMALLEST_CONTEXT // 2, seen.longest)
        tokens = plan.candidate.prompt_tokens + _MARKUP_TOKENS * len(plan.request.parsed.prompt.segments)
        return bool(seen.context or _is_ollama(plan)) and tokens * RISK_MARGIN > safe_tokens

    async def note_overflow(self, plan: AttemptPlan) -> None:
        """Ollama's own API refuses a long prompt without saying what its limit is."""
        if plan.backend.capabilities.supports.get("own_api"):
            await self._look(plan, self._seen[plan.profile.identity])

    async def check(self, plan: AttemptPlan, transfer: Transfer) -> None:
        """Raises `Overflow` if the prompt was cut, and makes the backend's real context known."""
        capabilities, usage, parsed = plan.backend.capabilities, transfer.reader.usage, plan.request.parsed
        if not (capabilities.cuts_long_prompts and usage.prompt_tokens):
            return
        if plan.request.features.service == "embedding" and _is_ollama(plan):
            await _check_inputs(plan, transfer.upstream_request.body, usage.prompt_tokens)
        seen, is_ollama = self._seen[plan.profile.identity], _is_ollama(plan)
        least_context = seen.context or (_SMALLEST_OLLAMA_CONTEXT if is_ollama else SMALLEST_CONTEXT)
        safe_bytes = min(least_context, SMALLEST_CONTEXT)  # no token is shorter than a byte
        if plan.request.features.service != "chat" or parsed.prompt.size < safe_bytes:
            return
        seen.counts_cached_tokens |= is_ollama or usage.cached_tokens is not None
        told = await self._look(plan, seen) if time.monotonic() >= seen.next_look else None
        is_known_to_cut = is_ollama or seen.context is not None
        counts = await counts_of(plan, transfer, is_known_to_cut)
        if counts.may_be_of_the_unseen and not (seen.counts_cached_tokens or is_known_to_cut):
            seen.counts_only_unseen |= _is_too_short_for_a_cut(counts.reported, parsed.prompt.tokens, seen.longest)
        limit = limit_that_cut(
            replace(counts, least=0) if seen.counts_only_unseen else counts,
            seen.context or capabilities.context,
            seen.longest,
            is_known_to_cut=is_known_to_cut,
            counts_cached_tokens=seen.counts_cached_tokens,
        )
        if limit is None and told and _must_have_lost_messages(parsed.prompt, counts.reported, told):
            limit = told
        if limit is None:
            seen.longest = max(seen.longest, counts.reported)
            if seen.context and counts.reported > seen.context:  # it has been raised, or was guessed too low
                seen.context = None
                plan.backend.limit_context(None)
            return
        told = told or await self._look(plan, seen)
        whole = max(counts.estimated, counts.least)
        if told and told > max(whole * RISK_MARGIN, counts.reported + _ROUNDING_TOKENS):
            return  # it had room to spare, so the count is short for another reason
        self._limit(plan, seen, limit := told or limit)
        raise Overflow(max(whole, limit + 1), limit)

    async def _look(self, plan: AttemptPlan, seen: _Seen) -> int | None:
        """Ask the server for its context, and keep to that if it tells."""
        seen.next_look = time.monotonic() + LOOK_SECONDS
        if context := await plan.backend.context_in_force(plan.replica):
            seen.longest = min(seen.longest, context - 1)
            self._limit(plan, seen, context)
        return context

    def _limit(self, plan: AttemptPlan, seen: _Seen, context: int) -> None:
        plan.backend.limit_context(context)
        if context != seen.context:
            seen.context = context
            advice = _ADVICE.get(plan.backend.capabilities.server, _ANY_ADVICE)
            message = "%s cuts prompts that are over about %d tokens, so those now count as overflows. %s"
            log.warning(message, plan.profile.name, context, advice)


def limit_that_cut(
    counts: Counts, context: int | None, longest: int, *, is_known_to_cut: bool, counts_cached_tokens: bool
) -> int | None:
    """The limit, as near as the counts tell it, or None if they show no cut. The server has read `longest` whole."""
    reported, estimated = counts.reported, counts.estimated
    usual = max(_power_of_two_from(max(reported - _ROUNDING_TOKENS, longest)), SMALLEST_CONTEXT)
    for limit in (context, usual):
        # A whole prompt may have nearly this size by chance. One of digits has four times the estimate.
        could_be_longer = estimated > reported * (0.25 if reported == limit else 1.1)
        if limit and abs(reported - limit) <= _ROUNDING_TOKENS and limit > longest and could_be_longer:
            return limit
    if reported >= counts.least or (reported < LEAST_TELLING_TOKENS and not is_known_to_cut):
        return None
    if not counts_cached_tokens and counts.may_be_of_the_unseen:
        return None
    if max(reported, longest) < LEAST_TELLING_TOKENS:  # all that is known is that the whole did not fit
        usual = max(_power_of_two_from(counts.least) // 2, SMALLEST_CONTEXT)
    whole = max(estimated, counts.least)
    if whole * RISK_MARGIN < max(longest, min(SMALLEST_CONTEXT, context or SMALLEST_CONTEXT)):
        return None
    return max(min(usual, context or usual, whole - 1), reported)


def _is_too_short_for_a_cut(reported: int, estimated: int, longest: int) -> bool:
    """The prompt is about as long as one that the server has read whole, and yet it counts under half of that."""
    return 2 * reported < longest < 2 * estimated and estimated < _power_of_two_from(longest)


def _must_have_lost_messages(prompt: Prompt, reported: int, context: int) -> bool:
    """It would not have been sent, had the context been known. This holds for languages without spaces too."""
    if reported > context or not prompt.is_conversation:
        return False
    return prompt.tokens - prompt.media_tokens - prompt.tokens_saved_by_runs() > context * ESTIMATE_MARGIN


async def _check_inputs(plan: AttemptPlan, body: bytes, reported: int) -> None:
    """Ollama cuts each input to an embedding model's context, and tells only their sum."""
    if reported < await off_the_loop_if_large(len(body), least_tokens_in, body):
        log.warning("%s cut an input before embedding it. With `engine: ollama`, it cannot", plan.profile.name)
        raise Overflow(None, None)


def _is_ollama(plan: AttemptPlan) -> bool:
    return plan.backend.capabilities.server.startswith("ollama")


def _power_of_two_from(tokens: int) -> int:
    return 1 << max(tokens - 1, 0).bit_length()
