"""How things stand right now. This is the JSON of `GET /stoker/status`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec import Struct

from backends.config import Service
from backends.interface import Backend, MemoryUse, ReplicaStatus, State
from gateway.config.model import KeyConfig
from gateway.policy import Destination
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


class BudgetView(Struct, omit_defaults=True):
    key: str | None
    usd: float
    per: str
    spent_usd: float
    is_refusing: bool = False
    """What is left could not pay for the latest paid call that this replica tried."""


class LedgerView(Struct):
    is_failing: bool
    waiting_records: int
    dropped_records: int


class FirstModel(Struct):
    """Something for a first request to ask for."""

    name: str
    serves: Service


def first_model(
    destinations: Iterable[Destination], backends: Mapping[str, Backend], key: KeyConfig | None
) -> FirstModel | None:
    """The first that this key can use, preferring one that is up, and then one that chats."""
    usable = [
        (backends[profile.name], destination.name)
        for destination in destinations
        for profile in destination.profiles
        if profile.local or not (key and key.local_only)
    ]
    usable.sort(key=lambda pair: (pair[0].state == "down", pair[0].capabilities.serves not in (None, "chat")))
    return next((FirstModel(name, backend.capabilities.serves or "chat") for backend, name in usable), None)


class Overview(Struct):
    backends: list[BackendView]
    routes: dict[str, tuple[str, ...]]
    budgets: list[BudgetView]
    ledger: LedgerView
    config_error: str | None
    """Why the file as last saved is not the policy in force."""
    targets: list[Standing] = []
    """Of the tasks that routes with `min_acceptance` have served in the last day."""
    key: str | None = None
    """The name of the caller's."""
    first_model: FirstModel | None = None
