"""The one implementation of `Backend`: slots, health and status around any upstream."""

from __future__ import annotations

import time
from dataclasses import replace

import msgspec

from backends.backlog import Backlog
from backends.config import BackendConfig
from backends.engines.arguments import service_of
from backends.health import Health
from backends.interface import (
    NO_KEY,
    Capabilities,
    Flow,
    Outgoing,
    QueueFull,
    RateLimited,
    ReplicaStatus,
    Response,
    State,
    Status,
)
from backends.slots import Slots
from backends.upstream import Upstream

SLOTS_WHEN_UNKNOWN = 1024
CUT_LIMIT_SECONDS = 600.0
"""How long a limit that was learned from a cut prompt stands: the server may since have been given more."""


class QueuedBackend:
    def __init__(self, name: str, upstream: Upstream) -> None:
        self.name = name
        self.upstream = upstream
        replicas = range(len(upstream.config.url) or 1)
        self._backlog = Backlog()
        self._slots = [Slots(SLOTS_WHEN_UNKNOWN, self._backlog) for _ in replicas]
        self._health = [Health() for _ in replicas]
        self._last_failure: str | None = None
        self._loads_seen = upstream.loads
        self._cut_limit: int | None = None
        self._cut_limit_ends = 0.0
        self._combine()

    @property
    def config(self) -> BackendConfig:
        return self.upstream.config

    @property
    def capabilities(self) -> Capabilities:
        self._catch_up()
        return self._capabilities

    @property
    def state(self) -> State:
        return self.upstream.state

    def status(self, flow: Flow | None = None) -> Status:
        self._catch_up()
        upstream, now = self.upstream, time.monotonic()
        replicas = [
            ReplicaStatus(
                slots.in_flight,
                max(
                    health.unavailable_seconds(now, flow.key) if flow else health.longest_unavailable_seconds(now),
                    upstream.unavailable_seconds(replica, now),
                ),
                health.is_rate_limited(now),
                upstream.epoch(replica),
            )
            for replica, (slots, health) in enumerate(zip(self._slots, self._health, strict=True))
        ]
        obstacle = upstream.obstacle()
        return Status(
            upstream.state,
            tuple(replicas),
            self._backlog.ahead_of(flow) if flow else self._backlog.total,
            upstream.load_seconds(now),
            upstream.loads,
            upstream.restarts,
            upstream.last_error or self._last_failure,
            obstacle.wait_seconds,
            obstacle.loss_seconds,
            upstream.memory_use(),
            upstream.kept_prefixes(),
        )

    async def ready(self, flow: Flow = NO_KEY) -> None:
        await self._hold(flow)
        self.upstream.release()

    async def send(self, request: Outgoing) -> Response:
        upstream, slots, flow = self.upstream, self._slots[request.replica], request.flow
        await self._hold(flow)
        if upstream.must_restart_for(request):
            upstream.release()
            await self._hold(flow)
        must_wait = not slots.has_room(request.context_tokens)
        if source := request.source if must_wait else None:
            source.drop_body()
            request = msgspec.structs.replace(request, body=b"")
        try:
            if must_wait and self._backlog.is_full(flow, self.config.max_queue):
                raise self._queue_full()
            await slots.acquire(flow, request.context_tokens)
        except BaseException:
            upstream.release()
            raise

        def finish() -> None:
            slots.release(flow, request.context_tokens)
            upstream.release()

        health, now = self._health[request.replica], time.monotonic()
        try:
            if health.is_rate_limited(now):
                raise RateLimited(health.unavailable_seconds(now))
            if source:
                request = msgspec.structs.replace(request, body=await source.remake_body())
        except BaseException:
            finish()
            raise
        if request.on_sent:
            request.on_sent()
        return await upstream.post(request, on_close=finish)

    async def context_in_force(self, replica: int) -> int | None:
        return await self.upstream.context_in_force(replica)

    def limit_context(self, tokens: int | None) -> None:
        self._cut_limit, self._cut_limit_ends = tokens, time.monotonic() + CUT_LIMIT_SECONDS
        self._combine()

    def succeeded(self, replica: int) -> None:
        self._health[replica].succeeded()
        self._last_failure = None

    def failed(
        self,
        replica: int,
        reason: str,
        retry_after_seconds: float | None = None,
        key: str | None = None,
        *,
        is_outage: bool = False,
    ) -> None:
        self._health[replica].failed(time.monotonic(), retry_after_seconds, key, is_outage=is_outage)
        self._last_failure = reason

    async def _hold(self, flow: Flow) -> None:
        is_loading = self.upstream.state != "ready" and self.config.is_launched
        if is_loading and self._backlog.is_full(flow, self.config.max_queue + (self.capabilities.slots or 1)):
            raise self._queue_full()
        self._backlog.enter(flow)
        try:
            await self.upstream.hold()
        finally:
            self._backlog.leave(flow)
        self._catch_up()

    def _queue_full(self) -> QueueFull:
        return QueueFull(f"too many requests are waiting for {self.name}: try again shortly, or raise its `max_queue`")

    def _catch_up(self) -> None:
        upstream = self.upstream
        if self._cut_limit and (time.monotonic() > self._cut_limit_ends or upstream.config != self._config):
            self.limit_context(None)
        if upstream.learned is not self._learned or upstream.config is not self._config:
            self._combine()
        if upstream.loads != self._loads_seen:  # a new process does not answer for the old one's failures
            self._loads_seen = upstream.loads
            self.succeeded(0)

    def _combine(self) -> None:
        """The config's word first, then the upstream's."""
        self._config = config = self.upstream.config
        self._learned = learned = self.upstream.learned
        engine = config.known_engine
        cuts = engine.cuts_long_prompts if engine else learned.server.startswith(("ollama", "lm_studio"))
        self._capabilities = replace(
            learned,
            model=learned.model or config.model,
            server=learned.server or config.engine,
            serves=service_of(config) or learned.serves,
            context=min(filter(None, (config.context or learned.context, self._cut_limit)), default=None),
            cuts_long_prompts=cuts if learned.cuts_long_prompts is None else learned.cuts_long_prompts,
            tools=learned.tools if config.tools is None else config.tools,
            images=learned.images if config.images is None else config.images,
            slots=min(filter(None, (config.max_concurrent, learned.slots)), default=None),
        )
        for slots in self._slots:
            shared_tokens = learned.context if learned.slots_share_context else None
            slots.resize(config.max_concurrent or learned.slots or SLOTS_WHEN_UNKNOWN, shared_tokens)
