"""Where a request should go, in order, with every number and reason behind that."""

from __future__ import annotations

from typing import Literal, NamedTuple

from msgspec import Struct

ExclusionKind = Literal[
    "rule", "privacy", "service", "api", "tools", "images", "context", "health", "budget", "tried", "worth"
]
INABILITIES: tuple[ExclusionKind, ...] = ("service", "api", "tools", "images", "context")
"""The backend could not have served the request under any policy."""

StreamHold = Literal["nothing", "tool_calls", "everything"]
"""How much of a streamed answer is kept from the client until the checks have passed it."""


class ExclusionReason(NamedTuple):
    kind: ExclusionKind
    message: str


class Candidate(Struct, gc=False):
    backend: str
    local: bool
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float
    """One attempt: tokens or engine time, plus waiting."""
    turn_usd: float
    """The same, with the cost of warming its cache spread over the turns that the conversation has to go."""
    guessed_usd: float
    """The part of `turn_usd` that rests only on the default `per_hour`."""
    first_token_seconds: float
    seconds: float
    measured: bool
    """Whether the seconds come from traffic."""
    p_passes: float = 0.0
    p_accepted: float = 0.0
    verdicts: int = 0
    """How many, not yet faded, stand behind those."""
    hold: StreamHold = "nothing"
    can_withdraw: bool = False
    """An answer that fails a check could still be replaced by another backend's."""
    expected_usd: float = 0.0
    """The expected cost of reaching an accepted answer, which is what is ranked."""
    optimistic_usd: float = 0.0
    """`expected_usd` at its lowest plausible, and without the default `per_hour`.

    A paid backend goes before a local one only if it beats even this.
    """


class Exclusion(Struct, frozen=True, gc=False):
    backend: str
    kind: ExclusionKind
    reason: str


class Decision(Struct, frozen=True):
    candidates: list[Candidate]
    excluded: list[Exclusion]
    reason: str
    """Why the first candidate is first."""
    rejection_cost_usd: float = 0.0
    most_expensive: str | None = None
    most_expensive_usd: float = 0.0
    """What one attempt on the route's most expensive backend would cost."""
    min_acceptance: float | None = None
    risk: float = 0.0
    """How far below that the first candidate's answer may turn out, if it cannot be replaced and a verdict is due."""
