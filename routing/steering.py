"""Noticing a conversation that is stuck. That moves the one conversation up, and is no verdict on the backend."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from cache.prompt import Prompt
from cache.recent import Recent

LOOP_ROUNDS = 3
MAX_CONVERSATIONS = 4096
_WAITING = re.compile(
    rb"(?<![a-z])(?:sleep|wait(?:ing)?|poll(?:ing)?|pending|running|queued|processing|in[ _-]progress"
    rb"|not (?:yet|ready))(?![a-z])",
    re.IGNORECASE,
)
_WRONG = re.compile(rb"error|fail|exception|traceback|not found|no such|invalid", re.IGNORECASE)


@dataclass(slots=True)
class _Course:
    outgrown: tuple[str, ...] = ()
    """Backends that it has left for good."""
    rejected: tuple[str, ...] = ()
    """Backends whose rejected answers have reached it."""
    avoid_once: str | None = None
    backend: str | None = None
    request: Hashable = None
    """The last one."""
    state: Literal["under_way", "answered", "sampled"] = "under_way"
    turns_here: int = 0


class Steering:
    def __init__(self) -> None:
        self._courses: Recent[Hashable, _Course] = Recent(MAX_CONVERSATIONS)

    def outgrown(self, conversation: Hashable, prompt: Prompt, request: Hashable, is_trial: bool) -> tuple[str, ...]:
        """The backends that this turn should go above. `request` tells a repeat; None is never one."""
        course = self._courses.get(conversation) or _Course()
        outgrown, is_repeat = course.outgrown, request is not None and request == course.request
        if course.backend and course.backend not in outgrown:
            is_looping = (not outgrown or course.turns_here >= LOOP_ROUNDS) and _loops(prompt)
            outgrown += (course.backend,) * (is_looping or (is_repeat and course.state == "answered"))
        once = (course.avoid_once,) if course.avoid_once else ()
        if not is_trial:
            # A repeat that does not wait for the answer is sampling, and so are those that follow it.
            course.state = "sampled" if is_repeat and course.state != "answered" else "under_way"
            course.outgrown, course.avoid_once, course.request = outgrown, None, request
            self._courses.put(conversation, course)
        return outgrown + once

    def answered(self, conversation: Hashable, backend: str, request: Hashable) -> None:
        if course := self._courses.get(conversation):
            course.turns_here = course.turns_here + 1 if backend == course.backend else 1
            course.backend = backend
            if (course.request, course.state) == (request, "under_way"):
                course.state = "answered"

    def rejected(self, conversation: Hashable, backend: str) -> None:
        """A rejected answer reached the conversation. One steers its next turn, and a second all the rest."""
        if course := self._courses.get(conversation):
            if backend in course.rejected and backend not in course.outgrown:
                course.outgrown += (backend,)
            course.rejected, course.avoid_once = tuple({*course.rejected, backend}), backend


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
    return bool(_WRONG.search(result[:500])) or not _WAITING.search(call[:500] + b" " + result[:500])
