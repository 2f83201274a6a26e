"""What is known of the size of a prompt that was sent: the server's count, an estimate, and a sure lower bound."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.ranker import AttemptPlan
from gateway.pipeline.transfer import Transfer

LEAST_TELLING_TOKENS = 1024
"""From an unknown server, a smaller count may be a constant that stands in for counting."""
RISK_MARGIN = 1.5
"""A prompt's size is an estimate, which is low for digits and most languages."""
_THOUGHT = re.compile(r"<think>.*?(?:</think>|$)", re.DOTALL)
_CLASSES = bytes(
    ord(" " if byte <= 32 else "0" if chr(byte) in "0123456789" else "a" if byte > 127 or chr(byte).isalpha() else ".")
    for byte in range(256)
)
_TOKEN_STARTS = (b" a", b" 0", b" .", b"a0", b"a.", b"0a", b"0.", b".0")
"""Where a new token must begin, in text whose every byte has been made a space, a `0`, an `a` or a `.`."""
_LEAST_TURN_TOKENS = 2
"""A template marks the end of one turn and the start of the next."""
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


class _Message(Struct):
    role: str = ""
    content: Any = None


class _Body(Struct):
    messages: list[_Message] = []
    prompt: Any = None
    input: Any = None


async def counts_of(plan: AttemptPlan, transfer: Transfer, is_known_to_cut: bool) -> Counts:
    usage, body, estimated = transfer.reader.usage, transfer.upstream_request.body, plan.candidate.prompt_tokens
    reported, cached, least = usage.prompt_tokens or 0, usage.cached_tokens or 0, 0
    reported += cached if cached > reported else 0  # then its count cannot include them
    # Some servers only estimate their counts from the bytes, as Stoker does at first.
    is_suspect = LEAST_TELLING_TOKENS <= reported < 0.9 * min(estimated, plan.request.parsed.prompt.tokens)
    if is_known_to_cut or is_suspect:  # only then is the history read again
        least = await off_the_loop_if_large(len(body), least_tokens_in, body)
    if is_known_to_cut:
        least = max(least, await off_the_loop_if_large(len(body), _least_after_last_turn, plan, body))
    nominal, share = max(estimated, plan.request.parsed.prompt.tokens), _unseen_share(plan)
    return Counts(reported, estimated, least, round(nominal * share) if share < 1 else None)


def least_tokens_in(body: bytes) -> int:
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


def least_tokens(text: bytes) -> int:
    """Tokenizers split text into words, numbers and punctuation, and never join those. Less a tenth, to be safe."""
    classes = b" " + text.translate(_CLASSES)
    return sum(map(classes.count, _TOKEN_STARTS)) * 9 // 10


def _unseen_share(plan: AttemptPlan) -> float:
    """The share of the prompt that the server cannot have had cached. A cached tenth explains no short count."""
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
