"""Who may load, and who must make way. Pure: it is handed the tenants as they stand, and the time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from backends.sharing.pools import RAM, Amounts, total

Phase = Literal["out", "waiting", "loading", "serving", "draining", "ending"]

TURN_LOADS = 5.0
"""A busy model stays this many times its load time, so that loading takes at most a sixth of the machine's time."""
PAUSE_LOADS = 0.5
"""A pause in its traffic of this many times its load time ends its turn early."""
SHORTEST_TURN_SECONDS = 1.0
"""Also covers the moment between a request's finding the model ready and being sent to it."""
USE_HALF_LIFE_SECONDS = 300.0
"""The chance that a model is needed again is taken to halve with each such time that it lies idle."""


@dataclass(frozen=True, slots=True, eq=False)
class Tenant:
    needs: Amounts
    phase: Phase
    since: float = 0.0
    """When it began to wait, load or serve."""
    load_seconds: float = 0.0
    cache_seconds: float = 0.0
    """What it would take to rebuild the cache that it holds."""
    answer_seconds: float = 0.0
    idle_since: float | None = None
    """`None` while requests wait for it or are being answered."""

    @property
    def turn_ends(self) -> float:
        if self.phase == "loading":
            return self.since + self.load_seconds + max(TURN_LOADS * self.load_seconds, SHORTEST_TURN_SECONDS)
        if self.phase != "serving":
            return self.since
        ends = self.since + TURN_LOADS * self.load_seconds
        if self.idle_since is not None:
            ends = min(ends, self.idle_since + PAUSE_LOADS * self.load_seconds)
        return max(ends, self.since + SHORTEST_TURN_SECONDS)

    def is_protected(self, now: float) -> bool:
        return self.phase == "loading" or now < self.turn_ends

    def loss_seconds(self, now: float) -> float:
        """The engine time that evicting it is expected to waste."""
        idle_seconds = 0.0 if self.idle_since is None else now - self.idle_since
        return float((self.load_seconds + self.cache_seconds) * 0.5 ** (idle_seconds / USE_HALF_LIFE_SECONDS))


@dataclass(frozen=True, slots=True)
class Schedule:
    admit: tuple[Tenant, ...] = ()
    leave: tuple[Tenant, ...] = ()
    """All that are to drain, or to give up waiting. One that was draining and is not among them serves again."""
    review_at: float | None = None
    """When the decision may change though nothing else has."""


@dataclass(frozen=True, slots=True)
class Obstacle:
    """What stands between a model and its loading."""

    wait_seconds: float = 0.0
    loss_seconds: float = 0.0


def decide(tenants: Sequence[Tenant], capacity: Amounts, now: float) -> Schedule:
    """First come, first served: a later tenant goes ahead only in memory that no earlier one is waiting for."""
    holders = [tenant for tenant in tenants if tenant.phase not in ("out", "waiting")]
    admit: list[Tenant] = []
    blocked: list[Tenant] = []
    leave: list[Tenant] = []
    for tenant in sorted((each for each in tenants if each.phase == "waiting"), key=lambda each: each.since):
        if _fits(tenant, [*holders, *admit, *blocked], capacity):
            admit.append(tenant)
        elif tenant.idle_since is None:
            blocked.append(tenant)
        else:  # no request is waiting for it, so it is not worth an eviction
            leave.append(tenant)
    if not blocked or admit:  # the newly admitted are reviewed as holders, once they load
        return Schedule(tuple(admit), (*leave, *(each for each in holders if blocked and each.phase == "draining")))
    victims = _victims(blocked[0], holders, capacity, now)
    if any(victim.is_protected(now) for victim in victims):
        # Nobody goes until all can: meanwhile they may as well serve.
        ends = [each.turn_ends for each in holders if each.phase == "serving" and each.is_protected(now)]
        draining = [victim for victim in victims if victim.phase == "draining"]
        return Schedule((), (*leave, *draining), min(ends, default=None))
    return Schedule((), (*leave, *victims))


def obstacle(tenant: Tenant, others: Sequence[Tenant], capacity: Amounts, now: float) -> Obstacle:
    """What a request for a model that is not loaded would wait for, and make others lose."""
    victims = _victims(tenant, [each for each in others if each.phase not in ("out", "waiting")], capacity, now)
    waits = [max(each.turn_ends - now, 0.0) + each.answer_seconds * (each.idle_since is None) for each in victims]
    earlier = [
        each.load_seconds + max(TURN_LOADS * each.load_seconds, SHORTEST_TURN_SECONDS)
        for each in others
        if each.phase == "waiting"
        and (tenant.phase != "waiting" or each.since < tenant.since)
        and not _fits(tenant, [each], capacity)
    ]
    losses = [each.loss_seconds(now) for each in victims if each.phase in ("loading", "serving")]
    return Obstacle(max(waits, default=0.0) + sum(earlier), sum(losses))


def cache_share(planned: Amounts, others: Sequence[Amounts], claimed: Sequence[Amounts], capacity: Amounts) -> int:
    """The RAM that an engine may have for its prompt cache: an equal share of what the models leave.

    `others` are the other engines' plans, which are empty until their first launch. Those that could not be loaded
    beside it get no share. `claimed` is what they hold or wait for now: a cache is not worth an eviction.
    """
    together = [planned]
    for other in others:
        if _fits_beside(other, together, capacity):
            together.append(other)
    ram_bytes = capacity.get(RAM, 0)
    share_bytes = (ram_bytes - total(together)[RAM]) // len(together)
    if _fits_beside(planned, claimed, capacity):
        share_bytes = min(share_bytes, ram_bytes - total([planned, *claimed])[RAM])
    return max(share_bytes, 0)


def _fits(tenant: Tenant, others: Sequence[Tenant], capacity: Amounts) -> bool:
    return _fits_beside(tenant.needs, [other.needs for other in others], capacity)


def _fits_beside(needs: Amounts, others: Sequence[Amounts], capacity: Amounts) -> bool:
    """Alone in a pool it always fits: whether it can run at all is for its plan to say."""
    held = total(others)
    return not any(
        size and held[pool] and pool in capacity and held[pool] + size > capacity[pool] for pool, size in needs.items()
    )


def _victims(tenant: Tenant, holders: Sequence[Tenant], capacity: Amounts, now: float) -> list[Tenant]:
    """Starting from all of them, spare the most expensive for as long as the tenant still fits."""

    def dearness(holder: Tenant) -> tuple[bool, bool, bool, float]:
        is_staying = holder.phase not in ("draining", "ending")
        return is_staying, holder.is_protected(now), holder.idle_since is None, holder.loss_seconds(now)

    spared: list[Tenant] = []
    for holder in sorted(holders, key=dearness, reverse=True):
        if _fits(tenant, [*spared, holder], capacity):
            spared.append(holder)
    return [holder for holder in holders if holder not in spared]
