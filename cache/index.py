"""Which replica of which backend holds which prefix, and until when. It knows prefixes only by their hashes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from cache.recent import Recent
from cache.rules import Rules

PREFIXES_PER_REPLICA = 16_384


class CacheId(Struct, frozen=True, gc=False):
    """One cache."""

    backend: tuple[str, str]
    """Its name and its model."""
    replica: int
    epoch: int
    """Rises whenever the cache is known to have been emptied."""
    rules: Rules
    holds: Callable[[int], bool] | None = None
    """Where Stoker keeps the cache itself, across epochs: whether it has a prefix."""

    def is_same_cache(self, other: CacheId | None) -> bool:
        return other == self or (other is not None and self.holds is not None and other.holds == self.holds)


class CacheEntry(Struct, frozen=True, gc=False):
    """The latest request to have left a prefix in a cache."""

    at: float
    lifetime_seconds: float | None
    epoch: int
    settings: int
    segments: int
    tokens: int
    """Of that whole request."""
    scale: float
    """Its true count over the estimate, which carries over to its prefixes."""

    def has_expired(self, now: float) -> bool:
        return self.lifetime_seconds is not None and now > self.at + self.lifetime_seconds


class PrefixIndex:
    """One replica's part of the index."""

    def __init__(self) -> None:
        self.entries: Recent[int, CacheEntry] = Recent(PREFIXES_PER_REPLICA)
        self.wholes: Recent[int, int] = Recent(PREFIXES_PER_REPLICA // 4)
        self.get = self.entries.get

    def put(self, prefixes: Iterable[int], entry: CacheEntry) -> None:
        self.entries.put_all(prefixes, entry)

    def extend(self, chain: Sequence[int], held: int, entry: CacheEntry) -> None:
        """Put every prefix, passing over the first `held` if nothing about those needs renewing."""
        known = self.get(chain[held])
        is_settled = known and known.epoch == entry.epoch and known.settings == entry.settings
        can_skip = is_settled and entry.lifetime_seconds is None and self.entries.is_fresh(chain[held])
        self.put(chain[held:] if can_skip else chain, entry)

    def holds(self, prefix: int, cache_id: CacheId, now: float) -> bool:
        entry = self.get(prefix)
        if cache_id.holds:
            return entry is not None and cache_id.holds(prefix)
        return entry is not None and entry.epoch == cache_id.epoch and not entry.has_expired(now)

    def put_parts(self, parts: Iterable[int], whole: int) -> None:
        """Prefixes that end inside a segment. They last as long as the whole one does."""
        self.wholes.put_all(parts, whole)

    def holds_part(self, part: int, cache_id: CacheId, now: float) -> bool:
        whole = self.wholes.get(part)
        return whole is not None and self.holds(whole, cache_id, now)

    def longest(self, chain: Sequence[int], cache_id: CacheId, now: float) -> int:
        """In segments, for a cache that keeps every prefix of what it holds."""
        return bisect_left(range(1, len(chain)), True, key=lambda length: not self.holds(chain[length], cache_id, now))
