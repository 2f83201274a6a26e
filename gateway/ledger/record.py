"""What is kept of a request. This is also the JSON of `GET /stoker/requests/{id}`."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from cache.diagnosis import Cause
from routing.decision import Decision
from routing.inputs import Demand
from routing.price import Usage
from routing.shape import Shape

REFRESH = "keep_warm"
"""The endpoint of a request that Stoker made itself, to keep a cache warm."""
COUNTING = "messages/count_tokens"

Status = Literal["ok", "failed", "cancelled"]
Outcome = Literal["ok", "rejected", "failed", "cancelled"]
CostBasis = Literal["reported", "estimated"]


class CacheRecord(Struct):
    miss_cause: Cause | None = None
    where: str | None = None
    lost_tokens: int = 0
    lost_usd: float = 0.0
    lost_seconds: float | None = None
    """Of prefill, on a local backend."""
    fix: str | None = None
    repairs: list[str] = field(default_factory=list)
    predicted_tokens: int | None = None
    saved_usd: float = 0.0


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
    cache: CacheRecord | None = None


class Record(Struct):
    id: str
    at: float
    """Unix time of arrival."""
    endpoint: str
    key: str | None = None
    session: str | None = None
    conversation: str | None = None
    """The id of the first request in its line of prompts."""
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
    cache: CacheRecord = field(default_factory=CacheRecord)
    seconds: float = 0.0
    left_out: tuple[str, ...] = ()
    """What the request offered that its backend could not have, such as a hosted tool."""
    attempts: list[AttemptRecord] = field(default_factory=list)
    demand: Demand | None = None
    decision: Decision | None = None

    @property
    def is_refresh(self) -> bool:
        return self.endpoint == REFRESH
