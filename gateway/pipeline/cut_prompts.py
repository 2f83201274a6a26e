"""Noticing, from its counts, that a server has answered only a part of a prompt.

A server cuts a prompt at its limit, and then counts just that many tokens. Or it leaves out whole old messages, and
then counts fewer than the text can possibly have. So does one that counts only what was not in its cache.
"""

from __future__ import annotations

import logging
import re
import time
from collections import defaultdict
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cache.prompt import Prompt
from gateway.failures import Overflow
from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.ranker import AttemptPlan
from gateway.pipeline.transfer import Transfer
from routing.filters import ESTIMATE_MARGIN

log = logging.getLogger(__name__)

SMALLEST_CONTEXT = 2048
"""No server is taken to cut at less, unless its context is known. A prompt of fewer bytes is not looked at."""
LEAST_TELLING_TOKENS = 1024
"""From an unknown server, a smaller count may be a constant that stands in for counting."""
RISK_MARGIN = 1.5
"""A prompt's size is an estimate, which is low for digits and most languages."""
LOOK_SECONDS = 300.0
"""How often a server that tells its context only while the model is loaded is asked for it."""
_ADVICE = {
    "ollama": "Use `engine: ollama` with a `context`, or start Ollama with a larger OLLAMA_CONTEXT_LENGTH",
    "lm-studio": "Load the model with a larger context length in LM Studio",
}
_ANY_ADVICE = "Start the server with a larger context (for Ollama, use `engine: ollama`, or set OLLAMA_CONTEXT_LENGTH)"
_THOUGHT = re.compile(r"<think>.*?(?:</think>|$)", re.DOTALL)
_CLASSES = bytes(
    ord(" " if byte <= 32 else "0" if chr(byte) in "0123456789" else "a" if byte > 127 or chr(byte).isalpha() else ".")
    for byte in range(256)
)
_TOKEN_STARTS = (b" a", b" 0", b" .", b"a0", b"a.", b"0a", b"0.", b".0")
_ROUNDING_TOKENS = 4
"""Some servers keep a few tokens more or less than their limit."""
_SMALLEST_OLLAMA_CONTEXT = 256
_LEAST_TURN_TOKENS = 2
"""A template marks the end of one turn and the start of the next."""
_MARKUP_TOKENS = 4
"""Around each message."""
_TEMPLATE_TOKENS = 16
"""What a template may put only at the end of a prompt."""


class Counts(Struct, frozen=True):
    """What is known of one prompt's size, in tokens."""

    reported: int
    estimated: int
    least: int
    """No tokenizer makes fewer of it."""
    unseen: int | None = None
    """The estimate of what follows the part that the server may have had in its cache, if there is such a part."""

    @property
    def may_be_of_the_unseen(self) -> bool:
        return self.unseen is not None and self.reported <= RISK_MARGIN * self.unseen + 256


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
        safe_bytes = min(
            SMALLEST_CONTEXT, seen.context or (_SMALLEST_OLLAMA_CONTEXT if is_ollama else SMALLEST_CONTEXT)
        )
        if plan.request.features.service != "chat" or parsed.prompt.size < safe_bytes:
            return
        seen.counts_cached_tokens |= is_ollama or usage.cached_tokens is not None
        told = await self._look(plan, seen) if time.monotonic() >= seen.next_look else None
        is_known_to_cut = is_ollama or seen.context is not None
        counts = await _counts(plan, transfer, is_known_to_cut)
        if counts.may_be_of_the_unseen and not (seen.counts_cached_tokens or is_known_to_cut):
            would_have_fitted = parsed.prompt.tokens < _power_of_two_from(seen.longest)
            seen.counts_only_unseen |= (
                would_have_fitted and 2 * counts.reported < seen.longest < 2 * parsed.prompt.tokens
            )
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
        if told and max(counts.estimated, counts.least) * RISK_MARGIN < told > counts.reported + _ROUNDING_TOKENS:
            return  # it had room to spare, so the count is short for another reason
        self._limit(plan, seen, limit := told or limit)
        raise Overflow(max(counts.estimated, counts.least, limit + 1), limit)

    async def _look(self, plan: AttemptPlan, seen: _Seen) -> int | None:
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


def _must_have_lost_messages(prompt: Prompt, reported: int, context: int) -> bool:
    """It would not have been sent, had the context been known. This holds for languages without spaces too."""
    if reported > context or not prompt.is_conversation:
        return False
    return prompt.tokens - prompt.media_tokens - prompt.tokens_saved_by_runs() > context * ESTIMATE_MARGIN


def least_tokens(text: bytes) -> int:
    """Tokenizers first split text into words, numbers and punctuation, and join none of those. A tenth is let off."""
    classes = b" " + text.translate(_CLASSES)
    return sum(map(classes.count, _TOKEN_STARTS)) * 9 // 10


class _Message(Struct):
    role: str = ""
    content: Any = None


class _Body(Struct):
    messages: list[_Message] = []
    prompt: Any = None
    input: Any = None


async def _check_inputs(plan: AttemptPlan, body: bytes, reported: int) -> None:
    """Ollama cuts each input to an embedding model's context, and tells only their sum."""
    if reported < await off_the_loop_if_large(len(body), _least_tokens_in, body):
        log.warning("%s cut an input before embedding it. With `engine: ollama`, it cannot", plan.profile.name)
        raise Overflow(None, None)


async def _counts(plan: AttemptPlan, transfer: Transfer, is_known_to_cut: bool) -> Counts:
    usage, body, estimated = transfer.reader.usage, transfer.upstream_request.body, plan.candidate.prompt_tokens
    reported, cached, least = usage.prompt_tokens or 0, usage.cached_tokens or 0, 0
    reported += cached if cached > reported else 0
    # Some servers only estimate their counts from the bytes, as Stoker does at first.
    is_suspect = LEAST_TELLING_TOKENS <= reported < 0.9 * min(estimated, plan.request.parsed.prompt.tokens)
    if is_known_to_cut or is_suspect:  # only then is the history read again
        least = await off_the_loop_if_large(len(body), _least_tokens_in, body)
    if is_known_to_cut:
        least = max(least, await off_the_loop_if_large(len(body), _least_after_last_turn, plan, body))
    nominal, share = max(estimated, plan.request.parsed.prompt.tokens), _unseen_share(plan)
    return Counts(reported, estimated, least, round(nominal * share) if share < 1 else None)


def _unseen_share(plan: AttemptPlan) -> float:
    """A cached part that is too small to explain a short count is taken as none."""
    match, prompt = plan.request.match, plan.request.match.turn.prompt
    shared_bytes = prompt.ends[max(match.shared, plan.prediction.held)]
    if difference := match.difference:
        shared_bytes = max(shared_bytes, prompt.ends[difference.at] + difference.shared_bytes)
    return 1 - shared_bytes / prompt.size if shared_bytes > prompt.size / 10 else 1.0


def _least_after_last_turn(plan: AttemptPlan, body: bytes) -> int:
    """The last turn's count and what has been added to it, by which the loss of one short message is noticed."""
    match, turn, earlier = plan.request.match, plan.request.match.turn, plan.request.match.earlier_turn
    if not (earlier and earlier.tokens and earlier.cache_id and earlier.cache_id.backend == plan.profile.identity):
        return 0
    if match.shared < len(earlier.prompt.segments) or earlier.settings_digest != turn.settings_digest:
        return 0
    if any(sign in body for sign in (b'"reasoning_content"', b'"reasoning"', b"think>")):
        return 0  # templates leave out the thoughts of earlier turns
    added = [each.text for each in turn.prompt.segments[match.shared :] if each.role in ("user", "tool")]
    return earlier.tokens + least_tokens(b" ".join(added)) - _TEMPLATE_TOKENS


def _least_tokens_in(body: bytes) -> int:
    """Only of the text that every chat template shows: some leave out tools, calls or thoughts."""
    sent = msgspec.json.decode(body, type=_Body)
    plain = sent.input if isinstance(sent.input, list) else [sent.input, sent.prompt]
    texts = [text for text in plain if isinstance(text, str)]
    for message in sent.messages:
        parts = message.content if isinstance(message.content, list) else [{"text": message.content}]
        text = " ".join(part["text"] for part in parts if isinstance(part.get("text"), str))
        texts.append(_THOUGHT.sub("", text) if message.role == "assistant" else text)
    turns = sum(before.role != after.role for before, after in pairwise(sent.messages))
    return least_tokens(" ".join(texts).encode()) + turns * _LEAST_TURN_TOKENS


def _is_ollama(plan: AttemptPlan) -> bool:
    return plan.backend.capabilities.server.startswith("ollama")


def _power_of_two_from(tokens: int) -> int:
    return 1 << max(tokens - 1, 0).bit_length()
