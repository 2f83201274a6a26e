"""Which replica of a backend gets a request."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence

from msgspec import Struct
from xxhash import xxh3_64_intdigest

WINDOW = 400
SHARE_CAP = 1.1
"""Times a fair share of recent requests. Above it a replica takes no new conversations."""
LEAST_SAMPLES = 16
"""For each replica, before shares mean anything."""
CROWD = 8


class Replica(Struct, frozen=True, gc=False):
    index: int
    held: int
    """The segments of this prompt that it holds."""
    in_flight: int = 0


class Placement(Struct, frozen=True, gc=False):
    """What a choice of replica needs to know of a prompt."""

    preamble: int
    opening: int
    opening_hash: int
    must_agree: bool = False
    """Other gateways share these replicas, and must place the conversation alike without being told."""


class ReplicaShares:
    """One backend's recent placements."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque()
        self._counts: Counter[int] = Counter()

    def choose(self, replicas: Sequence[Replica], placement: Placement) -> int:
        least_busy = min(replica.in_flight for replica in replicas)
        uncrowded = [replica for replica in replicas if replica.in_flight <= 2 * least_busy + CROWD]
        has_cap = len(self._recent) >= LEAST_SAMPLES * len(replicas) and not placement.must_agree
        cap = SHARE_CAP * len(self._recent) / len(replicas) if has_cap else WINDOW

        def preference(replica: Replica) -> tuple[int, bool, int, int]:
            history = replica.held if replica.held >= placement.opening else 0
            # Every replica soon has a shared preamble, so holding only that must not draw conversations.
            part = replica.held if replica.held > placement.preamble and not placement.must_agree else 0
            by_hash = xxh3_64_intdigest(b"%d %d" % (placement.opening_hash, replica.index))
            return history, self._counts[replica.index] <= cap, part, by_hash

        return max(uncrowded, key=preference).index

    def note(self, index: int) -> None:
        self._recent.append(index)
        self._counts[index] += 1
        if len(self._recent) > WINDOW:
            self._counts[self._recent.popleft()] -= 1
