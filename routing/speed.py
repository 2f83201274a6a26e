"""How fast backends are and how long answers get, measured from traffic."""

from __future__ import annotations

from dataclasses import dataclass, replace

from msgspec import Struct

from routing.inputs import Profile
from routing.shape import Shape

KEEP = 0.8
"""The weight that old measurements keep at each new one."""
STALE_SECONDS = 60.0
"""They also lose half their weight in this time, so that one fresh measurement corrects an old figure."""


class Drafts(Struct, frozen=True, gc=False):
    """What speculative decoding guessed for one answer."""

    tokens: int
    accepted_tokens: int


class Timing(Struct, frozen=True, gc=False):
    """One answered attempt, without its wait for a load or a slot."""

    uncached_tokens: int
    output_tokens: int
    seconds: float
    engine_seconds: float
    """Its share of those seconds, which concurrent requests divide between them."""
    prefill_seconds: float | None = None
    drafts: Drafts | None = None


@dataclass(slots=True)
class Speed:
    """Fading sums rather than rates, so that long requests count for more than short ones."""

    prefill_seconds: float
    prefill_tokens: float
    decode_seconds: float
    decode_tokens: float
    share: float = 1.0
    measured_at: float | None = None
    drafted_tokens: float = 0.0
    accepted_tokens: float = 0.0

    def prefill(self, tokens: float) -> float:
        return tokens * self.prefill_seconds / self.prefill_tokens

    def decode(self, tokens: float) -> float:
        return tokens * self.decode_seconds / self.decode_tokens

    def without_drafts(self) -> Speed:
        """Accepted drafts are owed to the workload, as in an edit that repeats its input, and not to the backend.

        Checking a drafted token takes about as long as reading one. The rest of the time went on ordinary steps.
        """
        if not self.accepted_tokens:
            return self
        steps = max(self.decode_tokens - self.accepted_tokens, 1.0)
        step_seconds = max((self.decode_seconds - self.prefill(self.drafted_tokens)) / steps, self.decode(1))
        return replace(self, decode_seconds=step_seconds * self.decode_tokens, drafted_tokens=0.0, accepted_tokens=0.0)

    def add(self, timing: Timing, now: float) -> None:
        keep = 0.0 if self.measured_at is None else KEEP * 0.5 ** (max(now - self.measured_at, 0) / STALE_SECONDS)
        uncached, output = max(timing.uncached_tokens, 1), max(timing.output_tokens, 1)
        seconds = max(timing.seconds, 1e-6)
        if timing.prefill_seconds is None:  # a plain answer tells only the total: split it as we expected it to split
            expected = self.prefill(uncached)
            prefill = seconds * expected / (expected + self.decode(output))
        else:
            prefill = min(timing.prefill_seconds, seconds)
        self.prefill_seconds = keep * self.prefill_seconds + max(prefill, 1e-9)
        self.prefill_tokens = keep * self.prefill_tokens + uncached
        self.decode_seconds = keep * self.decode_seconds + max(seconds - prefill, 1e-9)
        self.decode_tokens = keep * self.decode_tokens + output
        drafts = timing.drafts
        self.drafted_tokens = keep * self.drafted_tokens + (drafts.tokens if drafts else 0)
        self.accepted_tokens = keep * self.accepted_tokens + (drafts.accepted_tokens if drafts else 0)
        self.share = keep * self.share + (1 - keep) * min(timing.engine_seconds / seconds, 1.0)
        self.measured_at = now


def _assumed(profile: Profile, shape: Shape) -> Speed:
    """Round figures, which only have to put unmeasured backends in a sensible order."""
    pace = 4.0 if profile.traits.is_cloud else 1.5 if shape in profile.traits.best_for else 1.0
    return Speed(1.0, 1000.0 * pace, 1.0, 30.0 * pace)


class Speeds:
    def __init__(self) -> None:
        self._by_shape: dict[tuple[tuple[str, str], Shape], Speed] = {}
        self._latest: dict[tuple[str, str], Speed] = {}

    def of(self, profile: Profile, shape: Shape) -> Speed:
        """For this shape if measured, else as last measured on any shape less what drafts gained, else as assumed."""
        identity = profile.identity
        return self._by_shape.get((identity, shape)) or self._latest.get(identity) or _assumed(profile, shape)

    def add(self, profile: Profile, shape: Shape, timing: Timing, now: float) -> None:
        speed = self._by_shape.get((profile.identity, shape))
        if speed is None:
            speed = self._by_shape[profile.identity, shape] = replace(self.of(profile, shape), measured_at=None)
        speed.add(timing, now)
        self._latest[profile.identity] = speed.without_drafts()


class Mean:
    """A running mean that starts as a plain one and then follows the last fifty or so values."""

    __slots__ = ("count", "value")

    def __init__(self) -> None:
        self.count, self.value = 0, 0.0

    def add(self, value: float) -> None:
        self.count += 1
        self.value += (value - self.value) / min(self.count, 50)


class EngineClock:
    """Divides an engine's time between the requests it works on, so that their shares add up to its busy time."""

    __slots__ = ("_active", "_at", "_each_seconds")

    def __init__(self) -> None:
        self._active, self._at, self._each_seconds = 0, 0.0, 0.0

    def start(self, now: float) -> float:
        """Returns a mark to hand to `stop`."""
        self._advance(now)
        self._active += 1
        return self._each_seconds

    def stop(self, mark: float, now: float) -> float:
        """Returns the request's share, in seconds."""
        self._advance(now)
        self._active -= 1
        return self._each_seconds - mark

    def _advance(self, now: float) -> None:
        if self._active:
            self._each_seconds += (now - self._at) / self._active
        self._at = now
