"""The machine's memory and the engines' leases on it. This carries out what the policy decides."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence

from backends.config import MemoryConfig
from backends.sharing.policy import Obstacle, Phase, Tenant, cache_share, decide, obstacle
from backends.sharing.pools import ALL_GPUS, RAM, Amounts, total
from backends.sharing.use import Use
from backends.threads import in_thread


class Memory:
    def __init__(self) -> None:
        self.leases: list[Lease] = []
        """Those that hold memory or wait for it."""
        self.configured: Sequence[Lease] = ()
        """Those of all the launched backends, loaded or not."""
        self._free: dict[str, int] = {}
        """What each pool would have free with no engine of ours running."""
        self._caps: dict[str, int] = {}
        self._capacity: dict[str, int] = {}
        self._review: asyncio.Handle | None = None

    def configure(self, config: MemoryConfig) -> None:
        self._caps = {pool: cap for pool, cap in ((RAM, config.ram), (ALL_GPUS, config.vram)) if cap is not None}
        self._recount()

    async def room(self, survey: Callable[[], Amounts]) -> Amounts:
        """What an engine could have to itself. `survey` blocks, and tells what is free now."""
        before = self._held()
        free = await in_thread(survey)
        held = total([before]) | total([self._held()])
        for pool, size in free.items():
            # Mapped weights count as free RAM, so adding back what engines hold can only give an upper bound.
            # What is free now is a lower bound, or a passing shortage would be believed until every engine had left.
            most = size + held[pool]
            self._free[pool] = max(size, min(most, self._free.get(pool, most)))
        self._recount()
        return self._capacity

    def obstacle_for(self, lease: Lease) -> Obstacle:
        others = [other.tenant() for other in self.leases if other is not lease]
        return obstacle(lease.tenant(), others, self._capacity, time.monotonic())

    def cache_share_for(self, lease: Lease) -> int:
        others = [other.planned for other in self.configured if other is not lease]
        claimed = [other.needs for other in self.leases if other is not lease]
        return cache_share(lease.planned, others, claimed, self._capacity)

    def changed(self) -> None:
        """Decide again, once the caller has finished its own step."""
        if any(lease.phase in ("waiting", "draining") for lease in self.leases):
            if self._review:
                self._review.cancel()
            self._review = asyncio.get_running_loop().call_soon(self._decide)

    def _decide(self) -> None:
        now, leases = time.monotonic(), {lease.tenant(): lease for lease in self.leases}
        decision = decide(list(leases), self._capacity, now)
        if decision.review_at is not None:
            self._review = asyncio.get_running_loop().call_later(decision.review_at - now, self._decide)
        for tenant, lease in leases.items():
            if tenant in decision.admit:
                lease.admit()
            else:
                lease.order(must_leave=tenant in decision.leave)

    def _held(self) -> Amounts:
        return total(lease.needs for lease in self.leases if lease.phase != "waiting")

    def _recount(self) -> None:
        pools = self._caps | self._free
        self._capacity = {pool: min(size, self._caps.get(pool, size)) for pool, size in pools.items()}
        self.changed()


class Lease:
    """One backend's claim, through all its engine's lives."""

    def __init__(self, memory: Memory, is_needed: Callable[[], bool], on_order: Callable[[], None]) -> None:
        """`is_needed` tells whether a request holds the engine or awaits it. `on_order` hears of `must_leave`."""
        self.memory = memory
        self.use = Use()
        self.planned: Amounts = {}
        """What its engine cannot do without, as of its latest launch."""
        self.needs: Amounts = {}
        """That, and its prompt cache."""
        self.phase: Phase = "out"
        self.must_leave = False
        self._on_order = on_order
        self._since = 0.0
        self._is_needed = is_needed
        self._admitted = asyncio.Event()

    async def take(self, planned: Amounts, most_cache_bytes: int = 0) -> int:
        """Wait for the memory, and return the RAM that comes with it for a prompt cache.

        An engine that tries again with another plan keeps its place in the queue.
        """
        if self.phase == "out":
            self._since = time.monotonic()
            self.memory.leases.append(self)
        self.planned = planned
        cache_bytes = min(most_cache_bytes, self.memory.cache_share_for(self))
        self.needs, self._admitted = total([planned, {RAM: cache_bytes}]), asyncio.Event()
        self._enter("waiting")
        await self._admitted.wait()
        return cache_bytes

    def serve(self) -> None:
        now = time.monotonic()
        self.use.loaded(now - self._since, now)
        self._since = now
        self._enter("serving")

    def end(self) -> None:
        """The engine is stopping. Its memory is free only on `give_back`."""
        if self.phase == "waiting":
            self.give_back()
        elif self.phase not in ("out", "ending"):
            self._enter("ending")

    def give_back(self) -> None:
        if self.phase != "out":
            self.memory.leases.remove(self)
        self.must_leave = False
        self._enter("out")

    def admit(self) -> None:
        self._since = time.monotonic()
        self._enter("loading")
        self._admitted.set()

    def order(self, *, must_leave: bool) -> None:
        if must_leave != self.must_leave and self.phase != "ending":
            self.must_leave = must_leave
            if self.phase != "waiting":
                self.phase = "draining" if must_leave else "serving"
            self._on_order()

    def load_seconds(self, now: float) -> float:
        spent_seconds = now - self._since if self.phase == "loading" else 0.0
        return max(self.use.load_seconds - spent_seconds, 0.1 * self.use.load_seconds)

    def obstacle(self) -> Obstacle:
        return Obstacle() if self.phase in ("loading", "serving") else self.memory.obstacle_for(self)

    def tenant(self) -> Tenant:
        use = self.use
        idle_since = None if self._is_needed() else use.idle_since
        return Tenant(
            self.needs, self.phase, self._since, use.load_seconds, use.cache_seconds, use.answer_seconds, idle_since
        )

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self.memory.changed()
