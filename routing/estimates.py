"""What one attempt on a backend is expected to cost, in dollars and seconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from routing.config import RouteConfig
from routing.decision import Candidate
from routing.inputs import BackendSnapshot, Profile, RequestFeatures
from routing.price import Usage
from routing.speed import Mean, Speeds, Timing

ASSUMED_OUTPUT_TOKENS = 256
MAX_TURNS = 10
POOLED_WEIGHT = 5
"""A backend's own answer lengths count once there are a few; until then it is taken to write like the others."""


class Estimates:
    def __init__(self) -> None:
        self._speeds = Speeds()
        self._lengths: defaultdict[Hashable, Mean] = defaultdict(Mean)

    def candidate(self, route: RouteConfig, features: RequestFeatures, snapshot: BackendSnapshot) -> Candidate:
        profile = snapshot.profile
        speed = self._speeds.of(profile, features.shape)
        output = self.output_tokens(profile, features)
        planned_speed = snapshot.planned_tokens_per_second if speed.measured_at is None else None
        decode = output / planned_speed if planned_speed else speed.decode(output)
        delay = (
            snapshot.room_seconds
            + snapshot.load_seconds
            + snapshot.queue_depth * (speed.prefill(snapshot.prompt_tokens - snapshot.cached_tokens) + decode)
        )

        def costs(cached: int, written: int) -> tuple[float, float]:
            """Of the work, and of the wait."""
            seconds = speed.prefill(snapshot.prompt_tokens - cached) + decode
            usage = Usage(snapshot.prompt_tokens, output, cached, written)
            work = profile.price.cost_usd(
                usage, snapshot.load_seconds + snapshot.eviction_seconds + seconds * speed.share
            )
            return work, (delay + seconds) * route.wait_cost_per_hour / 3600

        now = turn = costs(snapshot.cached_tokens, snapshot.write_tokens)
        if (to_rebuild := snapshot.warm_tokens - snapshot.cached_tokens) > 0:
            # A conversation is expected to go on for about as long again as it has.
            turns = min(features.turn, MAX_TURNS)
            warm = costs(snapshot.warm_tokens, max(snapshot.write_tokens - to_rebuild, 0))
            turn = warm[0] + (now[0] - warm[0]) / turns, warm[1] + (now[1] - warm[1]) / turns
        first_token = delay + speed.prefill(snapshot.prompt_tokens - snapshot.cached_tokens)
        return Candidate(
            backend=profile.name,
            local=profile.local,
            prompt_tokens=snapshot.prompt_tokens,
            cached_tokens=snapshot.cached_tokens,
            output_tokens=output,
            cost_usd=sum(now),
            turn_usd=sum(turn),
            guessed_usd=turn[0] if profile.price.is_guessed else 0.0,
            first_token_seconds=first_token,
            seconds=first_token + decode,
            measured=speed.measured_at is not None,
        )

    def prefill_seconds(self, profile: Profile, features: RequestFeatures, tokens: int) -> float:
        return self._speeds.of(profile, features.shape).prefill(tokens)

    def add(self, profile: Profile, features: RequestFeatures, timing: Timing, now: float) -> None:
        self._speeds.add(profile, features.shape, timing, now)
        length = timing.output_tokens / features.choices
        if features.service == "chat":
            for mean in self._mean_lengths(profile, features):
                mean.add(length)

    def output_tokens(self, profile: Profile, features: RequestFeatures, assumed: int = ASSUMED_OUTPUT_TOKENS) -> int:
        if features.service != "chat":
            return 0
        own, *pooled = self._mean_lengths(profile, features)
        usual = next((mean.value for mean in pooled if mean.count), assumed)
        length = (own.value * own.count + usual * POOLED_WEIGHT) / (own.count + POOLED_WEIGHT)
        return round(length if features.max_tokens is None else min(length, features.max_tokens)) * features.choices

    def _mean_lengths(self, profile: Profile, features: RequestFeatures) -> tuple[Mean, Mean, Mean]:
        """Of the answers to this key: on this backend and in this shape, in this shape, and all."""
        key, shape = features.key, features.shape
        return self._lengths[key, shape, profile.identity], self._lengths[key, shape], self._lengths[key]
