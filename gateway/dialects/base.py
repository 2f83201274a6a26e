"""What every API dialect provides, and the parsed request that they all produce."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from msgspec import Struct

from backends.config import Service
from backends.interface import Abilities, Endpoint
from cache.prompt import Prompt
from gateway.dialects.body import Fields, Json
from gateway.dialects.reader import Reader
from gateway.dialects.segments import SegmentMemo
from gateway.failures import Failure, Remedy


class Call(Struct, frozen=True):
    """A request, read just far enough to route it."""

    dialect: Dialect
    fields: Fields
    prompt: Prompt
    model: str | None
    stream: bool = False
    max_tokens: int | None = None
    choices: int = 1
    wants_usage: bool = True
    session: str | None = None
    """The conversation key, if the body has one."""


class Target(Struct, frozen=True):
    """What one attempt's request must be fitted to."""

    abilities: Abilities
    max_tokens: int | None = None
    """A limit to put in place of the client's."""
    remedies: frozenset[Remedy] = frozenset()
    client_headers: Mapping[bytes, bytes] = {}
    """For a dialect to pick its own from. The rest, credentials above all, never go upstream."""


class Passage(Struct, frozen=True):
    """One attempt on the wire: what to send, and how to read what comes back."""

    endpoint: Endpoint
    body: bytes
    reader: Reader
    headers: Mapping[str, str] = {}
    left_out: tuple[str, ...] = ()
    """What the request offered that this backend cannot have, such as a hosted tool."""


class Dialect(ABC):
    endpoint: ClassVar[Endpoint]
    service: ClassVar[Service] = "chat"

    @abstractmethod
    def parse(self, body: bytes, memo: SegmentMemo) -> Call: ...

    @abstractmethod
    def passage(self, call: Call, target: Target) -> Passage: ...

    @abstractmethod
    def error_body(self, failure: Failure) -> Json: ...

    @abstractmethod
    def error_event(self, failure: Failure, reader: Reader | None) -> bytes:
        """The end of a failed stream, in the form that makes clients raise. `reader` made what has gone out, if any."""

    def keep_alive(self, client_headers: Mapping[bytes, bytes]) -> bytes:
        """What holds this client on a silent stream."""
        return b": keep-alive\n\n"

    def obstacle(self, call: Call, abilities: Abilities) -> str | None:
        """Why this call cannot be put to such a backend, if it cannot."""
        return None
