"""How things stand right now. This is the JSON of `GET /stoker/status`."""

from __future__ import annotations

from msgspec import Struct

from backends.interface import Backend, MemoryUse, ReplicaStatus, State
from routing.target import Standing


class BackendView(Struct):
    name: str
    engine: str
    model: str | None
    local: bool
    state: State
    is_up: bool
    context: int | None
    tools: bool | None
    images: bool | None
    in_flight: int
    waiting: int
    loads: int
    restarts: int
    replicas: tuple[ReplicaStatus, ...]
    last_error: str | None
    """Only for an admin: it may quote an engine's log, and that another key's request."""
    notes: tuple[str, ...]
    memory: MemoryUse | None = None
    slots: int | None = None
    """Requests that each replica is sent at once, if that is set or known."""

    @classmethod
    def of(cls, backend: Backend, shows_error: bool) -> BackendView:
        config, capabilities, status = backend.config, backend.capabilities, backend.status()
        return cls(
            backend.name,
            config.engine,
            config.model or capabilities.model,
            config.is_local,
            status.state,
            status.state != "down" and any(not replica.unavailable_seconds for replica in status.replicas),
            capabilities.context,
            capabilities.tools,
            capabilities.images,
            sum(replica.in_flight for replica in status.replicas),
            status.waiting,
            status.loads,
            status.restarts,
            status.replicas,
            status.last_error if shows_error else None,
            capabilities.notes,
            status.memory,
            capabilities.slots,
        )


class BudgetView(Struct):
    key: str | None
    usd: float
    per: str
    spent_usd: float


class LedgerView(Struct):
    is_failing: bool
    waiting_records: int
    dropped_records: int


class Overview(Struct):
    backends: list[BackendView]
    routes: dict[str, tuple[str, ...]]
    budgets: list[BudgetView]
    ledger: LedgerView
    config_error: str | None
    """Why the file as last saved is not the policy in force."""
    targets: list[Standing] = []
    """Of the tasks that routes with `min_acceptance` have served in the last day."""
