"""Sticky escalation: moving a conversation that is stuck, or keeps being rejected, to a stronger backend.

It moves that one conversation, and is no verdict on the backend.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from cache.prompt import Prompt
from cache.recent import Recent

LOOP_ROUNDS = 3
MAX_CONVERSATIONS = 2048
_WAITING = re.compile(
    rb"(?<![a-z])(?:sleep|wait(?:ing)?|poll(?:ing)?|pending|running|queued|processing|in[ _-]progress"
    rb"|not (?:yet|ready))(?![a-z])",
    re.IGNORECASE,
)
_WRONG = re.compile(rb"error|fail|exception|traceback|not found|no such|invalid", re.IGNORECASE)
_NOTHING_WRONG = re.compile(
    rb"\b(?:0|no) (?:error|fail)|(?:error|fail)\w*[\\\"']*\s*[:=]\s*(?:(?:null|none|false|0)\b|\[]|\"\"|'')",
    re.IGNORECASE,
)


class Escalation(Struct, frozen=True, gc=False):
    """What a conversation's past means for its next turn."""

    backends: tuple[str, ...]
    """This turn should go to a backend that is stronger than these."""
    stuck_on: tuple[str, ...]
    """The backends that the conversation has left for good, once this turn goes ahead."""
    repeat_key: Hashable
    """Equal for two requests if the second asks for the first one's answer again. None equals nothing."""


@dataclass(slots=True)
class _Conversation:
    stuck_on: tuple[str, ...] = ()
    rejected: dict[str, str] = field(default_factory=dict)
    """The backends of the rejected answers that have reached it, by request id. Two of each at most."""
    avoid_once: str | None = None
    backend: str | None = None
    """The one that answered last."""
    turns_on_backend: int = 0
    repeat_key: Hashable = None
    """Of its last request."""
    last_request: Literal["under_way", "answered", "sampled"] = "under_way"

    def is_repeated_by(self, repeat_key: Hashable) -> bool:
        return repeat_key is not None and repeat_key == self.repeat_key


class StickyEscalation:
    def __init__(self) -> None:
        self._conversations: Recent[Hashable, _Conversation] = Recent(MAX_CONVERSATIONS)

    def assess(self, conversation: Hashable, prompt: Prompt, repeat_key: Hashable) -> Escalation:
        """Changes nothing."""
        if (state := self._conversations.get(conversation)) is None:
            return Escalation((), (), repeat_key)
        stuck_on, is_repeat = state.stuck_on, state.is_repeated_by(repeat_key)
        rejected = list(state.rejected.values())
        twice = tuple(each for each in dict.fromkeys(rejected) if rejected.count(each) > 1 and each not in stuck_on)
        if state.backend and state.backend not in stuck_on:
            # After a move, the history still shows the old backend's loop. The new one gets its own rounds.
            has_had_its_chance = not (stuck_on or twice) or state.turns_on_backend >= LOOP_ROUNDS
            if has_had_its_chance and _loops(prompt):
                stuck_on += (state.backend,)
        once: tuple[str, ...] = (state.avoid_once,) if state.avoid_once else ()
        if is_repeat and state.last_request == "answered" and state.backend and state.backend not in once:
            once += (state.backend,)  # a repeat barely predicts failure, so it moves no later turn
        # One conversation key may cover many unrelated questions. A fresh one has no part in what went wrong before it.
        goes_on = prompt.is_conversation or prompt.has_tools or is_repeat
        return Escalation(stuck_on + twice + once if goes_on else once, stuck_on, repeat_key)

    def commit(self, conversation: Hashable, escalation: Escalation) -> None:
        """The turn that was assessed is going ahead."""
        state = self._conversations.put(conversation, self._conversations.get(conversation) or _Conversation())
        # A repeat that does not wait for the answer is sampling, and so are those that follow it.
        is_sampling = state.is_repeated_by(escalation.repeat_key) and state.last_request != "answered"
        state.last_request = "sampled" if is_sampling else "under_way"
        state.stuck_on, state.avoid_once, state.repeat_key = escalation.stuck_on, None, escalation.repeat_key

    def answered(self, conversation: Hashable, backend: str, escalation: Escalation) -> None:
        if state := self._conversations.get(conversation):
            state.turns_on_backend = state.turns_on_backend + 1 if backend == state.backend else 1
            state.backend = backend
            if (state.repeat_key, state.last_request) == (escalation.repeat_key, "under_way"):
                state.last_request = "answered"

    def rejected(self, conversation: Hashable, request_id: str, backend: str) -> None:
        """A rejected answer reached the conversation. One moves its next turn, and a second all the rest."""
        if state := self._conversations.get(conversation):
            state.avoid_once = backend
            if list(state.rejected.values()).count(backend) < 2:
                state.rejected[request_id] = backend

    def accepted(self, conversation: Hashable, request_id: str) -> None:
        """If that answer had been rejected, it no longer counts against its backend."""
        state = self._conversations.get(conversation)
        if state and state.rejected.pop(request_id, None) == state.avoid_once:
            state.avoid_once = None


def _loops(prompt: Prompt) -> bool:
    """The same call has had the same result, round after round, and it is not a wait for something to finish."""
    rounds: list[list[bytes]] = []
    speaker = "assistant"
    for segment in reversed(prompt.segments[-16 * LOOP_ROUNDS :]):
        if segment.role in ("assistant", "tool", "user"):
            if speaker == "assistant" and segment.role != "assistant":
                if len(rounds) == LOOP_ROUNDS:
                    break
                rounds.append([b"", b""])
            if rounds:
                is_call = segment.role == "assistant"
                rounds[-1][not is_call] += segment.calls if is_call else segment.text
            speaker = segment.role
    if len(rounds) < LOOP_ROUNDS or not rounds[0][0] or rounds.count(rounds[0]) < LOOP_ROUNDS:
        return False
    call, result = rounds[0]
    is_wrong = _WRONG.search(_NOTHING_WRONG.sub(b"", result[:500]))
    return bool(is_wrong) or not _WAITING.search(call[:500] + b" " + result[:500])
