"""Where a request should go, in order, with every number and reason behind that."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Ground = Literal["rule", "privacy", "service", "api", "tools", "images", "context", "health", "budget", "tried"]
Objection = tuple[Ground, str]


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
    p_accepted: float = 0.0
    expected_usd: float = 0.0
    """The expected cost of reaching an accepted answer, which is what is ranked."""


class Exclusion(Struct, frozen=True, gc=False):
    backend: str
    ground: Ground
    reason: str


class Decision(Struct, frozen=True):
    candidates: list[Candidate]
    excluded: list[Exclusion]
    reason: str
    """Why the first candidate is first."""
    rejection_cost_usd: float = 0.0
    dearest_usd: float = 0.0
    """What one attempt on the route's dearest backend would cost."""
