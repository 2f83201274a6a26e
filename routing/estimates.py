"""What one attempt on a backend is expected to cost, in dollars and seconds."""

from __future__ import annotations

from collections import defaultdict

from routing.config import RouteConfig
from routing.decision import Candidate
from routing.inputs import Demand, Offer, Profile
from routing.price import Usage
from routing.shape import Shape
from routing.speed import Mean, Speeds, Timing

ASSUMED_OUTPUT_TOKENS = 256
MAX_TURNS = 10
POOLED_WEIGHT = 5
"""A backend's own answer lengths count once there are a few; until then it is taken to write like the others."""


class Estimates:
    def __init__(self) -> None:
        self._speeds = Speeds()
        self._any_length = Mean()
        self._pooled_lengths: defaultdict[Shape, Mean] = defaultdict(Mean)
        self._own_lengths: defaultdict[tuple[tuple[str, str], Shape], Mean] = defaultdict(Mean)

    def candidate(self, route: RouteConfig, demand: Demand, offer: Offer) -> Candidate:
        profile = offer.profile
        speed = self._speeds.of(profile, demand.shape)
        output = self.output_tokens(profile, demand)
        planned_speed = offer.planned_tokens_per_second if speed.measured_at is None else None
        decode = output / planned_speed if planned_speed else speed.decode(output)
        delay = (
            offer.room_seconds
            + offer.load_seconds
            + offer.queue_depth * (speed.prefill(offer.prompt_tokens - offer.cached_tokens) + decode)
        )

        def costs(cached: int, written: int) -> tuple[float, float]:
            """Of the work, and of the wait."""
            seconds = speed.prefill(offer.prompt_tokens - cached) + decode
            usage = Usage(offer.prompt_tokens, output, cached, written)
            work = profile.price.cost_usd(usage, offer.load_seconds + offer.eviction_seconds + seconds * speed.share)
            return work, (delay + seconds) * route.wait_cost_per_hour / 3600

        now = turn = costs(offer.cached_tokens, offer.write_tokens)
        if (to_rebuild := offer.warm_tokens - offer.cached_tokens) > 0:
            # A conversation is expected to go on for about as long again as it has.
            warm, turns = costs(offer.warm_tokens, max(offer.write_tokens - to_rebuild, 0)), min(demand.turn, MAX_TURNS)
            turn = warm[0] + (now[0] - warm[0]) / turns, warm[1] + (now[1] - warm[1]) / turns
        first_token = delay + speed.prefill(offer.prompt_tokens - offer.cached_tokens)
        return Candidate(
            backend=profile.name,
            local=profile.local,
            prompt_tokens=offer.prompt_tokens,
            cached_tokens=offer.cached_tokens,
            output_tokens=output,
            cost_usd=sum(now),
            turn_usd=sum(turn),
            guessed_usd=turn[0] if profile.price.is_guessed else 0.0,
            first_token_seconds=first_token,
            seconds=first_token + decode,
            measured=speed.measured_at is not None,
        )

    def prefill_seconds(self, profile: Profile, demand: Demand, tokens: int) -> float:
        return self._speeds.of(profile, demand.shape).prefill(tokens)

    def add(self, profile: Profile, demand: Demand, timing: Timing, now: float) -> None:
        self._speeds.add(profile, demand.shape, timing, now)
        length = timing.output_tokens / demand.choices
        if demand.service == "chat":
            self._any_length.add(length)
        self._pooled_lengths[demand.shape].add(length)
        self._own_lengths[profile.identity, demand.shape].add(length)

    def output_tokens(self, profile: Profile, demand: Demand, assumed: int = ASSUMED_OUTPUT_TOKENS) -> int:
        if demand.service != "chat":
            return 0
        pooled, own = self._pooled_lengths[demand.shape], self._own_lengths[profile.identity, demand.shape]
        usual = next((mean.value for mean in (pooled, self._any_length) if mean.count), assumed)
        length = (own.value * own.count + usual * POOLED_WEIGHT) / (own.count + POOLED_WEIGHT)
        return round(length if demand.max_tokens is None else min(length, demand.max_tokens)) * demand.choices
