"""What is kept of a request. This is also the JSON of `GET /stoker/requests/{id}`."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from routing.decision import Decision
from routing.inputs import Demand
from routing.price import Usage
from routing.shape import Shape

Status = Literal["ok", "failed", "cancelled"]
Outcome = Literal["ok", "rejected", "failed", "cancelled"]
CostBasis = Literal["reported", "estimated"]


class AttemptRecord(Struct):
    backend: str
    model: str
    local: bool
    replica: int
    reason: str
    """Why this backend was chosen."""
    outcome: Outcome = "cancelled"
    error: str | None = None
    cost_usd: float = 0.0
    cost_basis: CostBasis = "reported"
    usage: Usage = Usage()
    seconds: float = 0.0
    first_token_seconds: float | None = None


class Record(Struct):
    id: str
    at: float
    """Unix time of arrival."""
    endpoint: str
    key: str | None = None
    session: str | None = None
    answer_id: str | None = None
    route: str | None = None
    shape: Shape | None = None
    task: str | None = None
    backend: str | None = None
    status: Status = "cancelled"
    error: str | None = None
    verdict: Literal["accepted", "rejected"] | None = None
    verdict_source: str | None = None
    cost_usd: float = 0.0
    """All attempts together."""
    cost_basis: CostBasis = "reported"
    usage: Usage = Usage()
    """Of the attempt that answered, or else of the last."""
    seconds: float = 0.0
    left_out: tuple[str, ...] = ()
    """What the request offered that its backend could not have, such as a hosted tool."""
    attempts: list[AttemptRecord] = field(default_factory=list)
    demand: Demand | None = None
    decision: Decision | None = None
