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
        able = [replica for replica in replicas if replica.in_flight <= 2 * least_busy + CROWD]
        known = [replica for replica in able if replica.held >= placement.opening]
        if not known and not placement.must_agree:
            cap = SHARE_CAP * len(self._recent) / len(replicas)
            if len(self._recent) >= LEAST_SAMPLES * len(replicas):
                able = [replica for replica in able if self._counts[replica.index] <= cap] or able
            # Every replica soon has a shared preamble, so holding only that must not draw conversations.
            known = [replica for replica in able if replica.held > placement.preamble]

        def by_hash(replica: Replica) -> int:
            return xxh3_64_intdigest(b"%d %d" % (placement.opening_hash, replica.index))

        if known:
            return max(known, key=lambda replica: (replica.held, by_hash(replica))).index
        return max(able, key=by_hash).index

    def note(self, index: int) -> None:
        self._recent.append(index)
        self._counts[index] += 1
        if len(self._recent) > WINDOW:
            self._counts[self._recent.popleft()] -= 1
