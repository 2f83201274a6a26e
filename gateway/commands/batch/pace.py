"""How many requests to keep in flight, and when to try one again. It does no I/O."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from math import inf

from gateway.views.status import BackendView

ROOM_WHEN_UNKNOWN = 16
ROOM_OF_BATCHING_ENGINES = {"vllm": 64, "sglang": 64}
"""Requests at once, for a backend that tells no slots and has no `max_concurrent`."""
RECENT_ANSWERS = 128
RETRIED_STATUSES = (408, 409, 429, 500, 502, 503, 504, 529)
MOST_TRIES, MOST_TRIES_WHEN_LIMITED = 5, 12
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 30.0


def room_of(backend: BackendView) -> int:
    """One more than its slots, so that a request is ready when a slot comes free."""
    if backend.slots:
        return (backend.slots + 1) * len(backend.replicas)
    return ROOM_OF_BATCHING_ENGINES.get(backend.engine, ROOM_WHEN_UNKNOWN) * len(backend.replicas)


def pause_seconds(status: int, tries: int, retry_after_seconds: float) -> float | None:
    """None if another try is not worth making."""
    if status not in RETRIED_STATUSES or tries >= (MOST_TRIES_WHEN_LIMITED if status == 429 else MOST_TRIES):
        return None
    return max(retry_after_seconds, min(FIRST_PAUSE_SECONDS * 2.0 ** (tries - 1), LONGEST_PAUSE_SECONDS))


class Pace:
    """Fills the backends that are answering, and no more: a long queue would make the router pay to go around it."""

    def __init__(self, expected_backends: Iterable[str], most_at_once: int | None = None) -> None:
        self._most_at_once = most_at_once or inf
        """The key's `concurrent` limit. Each request past it would pause the whole run."""
        self.rooms: Mapping[str, int] = {}
        self.paused_until = 0.0
        self._recent = deque(expected_backends, RECENT_ANSWERS)
        self._share = 1.0
        """Of the room. It is halved at a rate limit, and then grows by one request for each round of answers."""

    @property
    def window(self) -> int:
        return max(int(self._room() * self._share), 1)

    def note_answer(self, backend: str) -> None:
        self._recent.append(backend)
        if self._share < 1:
            self._share = min(self._share + 1 / (self._room() * self.window), 1.0)

    def note_limit(self, now: float, seconds: float) -> None:
        if now >= self.paused_until:  # requests that were sent together are refused together
            self._share = max(self.window / 2, 1) / self._room()
        self.paused_until = max(self.paused_until, now + seconds)

    def _room(self) -> float:
        counts = Counter(self._recent)
        rooms = {name: self.rooms.get(name, ROOM_WHEN_UNKNOWN) for name in counts}
        fills_the_first = min((rooms[name] * len(self._recent) / counts[name] for name in counts), default=1)
        return max(min(fills_the_first, sum(rooms.values()), self._most_at_once), 1)
