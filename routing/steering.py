"""Noticing a conversation that is stuck. That moves the one conversation up, and is no verdict on the backend."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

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


@dataclass(slots=True)
class _Course:
    outgrown: tuple[str, ...] = ()
    """Backends that it was stuck on, and has left for good."""
    rejected: dict[str, str] = field(default_factory=dict)
    """The backends of the rejected answers that have reached it, by request id. Two of each at most."""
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
        backends = list(course.rejected.values())
        twice = tuple(each for each in dict.fromkeys(backends) if backends.count(each) > 1 and each not in outgrown)
        if course.backend and course.backend not in outgrown:
            is_looping = (not (outgrown or twice) or course.turns_here >= LOOP_ROUNDS) and _loops(prompt)
            outgrown += (course.backend,) * (is_looping or (is_repeat and course.state == "answered"))
        once = (course.avoid_once,) if course.avoid_once else ()
        if not is_trial:
            # A repeat that does not wait for the answer is sampling, and so are those that follow it.
            course.state = "sampled" if is_repeat and course.state != "answered" else "under_way"
            course.outgrown, course.avoid_once, course.request = outgrown, None, request
            self._courses.put(conversation, course)
        # One key may cover many unrelated questions. A fresh one has no part in what went wrong before it.
        goes_on = prompt.is_conversation or prompt.has_tools or is_repeat
        return outgrown + twice + once if goes_on else once

    def answered(self, conversation: Hashable, backend: str, request: Hashable) -> None:
        if course := self._courses.get(conversation):
            course.turns_here = course.turns_here + 1 if backend == course.backend else 1
            course.backend = backend
            if (course.request, course.state) == (request, "under_way"):
                course.state = "answered"

    def rejected(self, conversation: Hashable, request_id: str, backend: str) -> None:
        """A rejected answer reached the conversation. One steers its next turn, and a second all the rest."""
        if course := self._courses.get(conversation):
            course.avoid_once = backend
            if list(course.rejected.values()).count(backend) < 2:
                course.rejected[request_id] = backend

    def accepted(self, conversation: Hashable, request_id: str) -> None:
        """If that answer had been rejected, it no longer steers."""
        if (course := self._courses.get(conversation)) and course.rejected.pop(request_id, None) == course.avoid_once:
            course.avoid_once = None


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
