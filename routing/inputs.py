"""What a decision is made from: a request's features and a snapshot of each backend. Neither holds any text."""

from __future__ import annotations

from functools import cached_property
from typing import Literal

from msgspec import Struct

from routing.decision import ExclusionReason
from routing.price import Price
from routing.shape import Shape

Service = Literal["chat", "embedding", "rerank"]


class RequestFeatures(Struct, frozen=True, omit_defaults=True, gc=False):
    route: str
    shape: Shape
    prompt_tokens: int
    service: Service = "chat"
    task: str | None = None
    key: str | None = None
    tools: bool = False
    images: bool = False
    images_are_past: bool = False
    """None came with the latest question: they are in tool results, or in earlier turns."""
    max_tokens: int | None = None
    choices: int = 1
    stream: bool = False
    local_only: bool = False
    is_conversation: bool = False
    turn: int = 1
    """Its number in the conversation, as far as Stoker has followed that."""
    reused_share: float = 0.0
    """Of its prompt, what an earlier one began with too."""
    escalated_from: tuple[str, ...] = ()
    """Backends on which this conversation was stuck or rejected."""
    requested_model: str | None = None
    effort: str | None = None
    """How hard the client asked the model to think."""
    is_confined: bool = False
    """Its key is not `admin`, so what is learned from it steers only that key's traffic."""
    pinned: str | None = None
    """The only backend of the route that may answer."""
    example: str | None = None
    """Names the labelled example that this is a trial of. Such a request is not traffic."""

    @property
    def confined_to(self) -> str | None:
        return self.key if self.is_confined else None


class RetryProgress(Struct, frozen=True, gc=False):
    """How far a request has got."""

    attempts: int = 0
    was_rejected: bool = False
    has_answer: bool = False
    """A rejected one, which goes out if no other attempt is made."""


class EngineTraits(Struct, frozen=True):
    """How the kind of engine behind a backend behaves."""

    is_cloud: bool = False
    cuts_long_prompts: bool = False
    """It may shorten a prompt that does not fit, where others refuse it."""
    best_for: tuple[str, ...] = ()
    """The shapes on which it is assumed to be the fastest, until speeds are measured."""


class Profile(Struct, frozen=True, dict=True):
    """What the config says of a backend."""

    name: str
    traits: EngineTraits
    model: str
    local: bool
    price: Price
    prior_acceptance: float = 0.8

    @cached_property
    def identity(self) -> tuple[str, str]:
        """What evidence is filed under, so that a new model behind an old name starts afresh."""
        return self.name, self.model

    @cached_property
    def is_billed(self) -> bool:
        return bool(self.price.tiers) and not self.local


class BackendSnapshot(Struct, frozen=True, kw_only=True):
    """A backend as it stands now, for one request. `None` means not known, and rules nothing out."""

    profile: Profile
    prompt_tokens: int
    """As this backend is expected to count them."""
    serves: Service | None = None
    context: int | None = None
    tools: bool | None = None
    images: bool | None = None
    load_seconds: float = 0.0
    queue_depth: float = 0.0
    """Requests that would have to finish first, for each slot."""
    unavailable_seconds: float = 0.0
    rate_limited: bool = False
    budget_left_usd: float | None = None
    exclusion: ExclusionReason | None = None
    """A reason against it that only the gateway can know, such as that it was tried already."""
    cached_tokens: int = 0
    write_tokens: int = 0
    warm_tokens: int = 0
    """What would be cached, had the conversation been here all along."""
    room_seconds: float = 0.0
    """The wait, before it can load, for other models to finish their turn and drain."""
    eviction_seconds: float = 0.0
    """The engine time that its loading would cost them."""
    planned_tokens_per_second: float | None = None
    """Stands in for the assumed decode speed until one is measured."""
