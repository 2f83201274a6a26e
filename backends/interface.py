"""What the gateway sees of a backend: a way to move bytes, and a plain status."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from msgspec import Struct

from backends.config import BackendConfig, Service

Endpoint = Literal[
    "chat/completions", "completions", "embeddings", "rerank",
    "responses", "responses/input_tokens", "messages", "messages/count_tokens",
    "infill", "fim/completions", "beta/completions",
]  # fmt: skip
State = Literal["unloaded", "loading", "ready", "draining", "down"]
Tier = Literal["gpu", "ram"]
CANNOT_BE_SENT = "stoker_cannot_send"
"""The error code of a 400 that Stoker gave in a provider's place."""


class BackendError(Exception):
    """No answer came, or it broke off. The message is safe to show to a client."""


class NotSent(BackendError):
    """The request never reached the upstream, so nothing can have been billed."""


class CannotBeSent(NotSent):
    """The server's API has no form for this request. The backend itself is well."""


class QueueFull(NotSent):
    """Too many requests are waiting already. The backend itself is well."""


class RateLimited(NotSent):
    """The upstream asked for a pause while this request was waiting its turn."""

    def __init__(self, retry_after_seconds: float) -> None:
        super().__init__("it asked for a pause")
        self.retry_after_seconds = retry_after_seconds


class StaleConnection(BackendError):
    """A connection from the pool was closed under the request, which probably never arrived. A new one may work."""


class TimedOut(BackendError):
    """The upstream took longer than its `timeouts` allow."""


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What a backend can do: the config's word first, then the engine's. `None` means not known."""

    model: str | None = None
    """The name to put in a request's `model`."""
    server: str = ""
    """The kind of server, by which its quirks are found: an engine's name, or litellm's for a provider."""
    supports: Mapping[str, bool] = field(default_factory=dict)
    """What the price table says that a cloud model takes, such as `adaptive_thinking`. It is silent on much."""
    serves: Service | None = None
    context: int | None = None
    cuts_long_prompts: bool | None = None
    """It may answer a prompt that does not fit, having read only a part of it."""
    max_output: int | None = None
    tools: bool | None = None
    images: bool | None = None
    thinks: bool = False
    """It is known to bill for thinking that a stream does not show in full."""
    needs_strict_roles: bool = False
    """Its chat template refuses, drops or moves a late system message, or demands alternating roles."""
    slots: int | None = None
    """Requests that one replica works on at once."""
    slots_share_context: bool = False
    native: frozenset[Endpoint] = frozenset()
    """Endpoints that are relayed byte for byte to a cloud provider's own API."""
    options: frozenset[str] | None = None
    """Where some are dropped on the way: the chat options that arrive, and `json_object` if that format does."""
    request_fields: Mapping[str, object] = field(default_factory=dict)
    """Fields to add to each chat or completion request, such as one that asks for cached-token counts."""
    notes: tuple[str, ...] = ()
    """What this engine lacks, and how to turn it on."""


class Flow(Struct, frozen=True, gc=False):
    """The requests that queue together: one key's interactive ones, or its batches."""

    key: str | None = None
    is_batch: bool = False


NO_KEY = Flow()


class ReplicaStatus(Struct, frozen=True):
    in_flight: int = 0
    unavailable_seconds: float = 0.0
    """What is left of a cool-down or a restart's back-off."""
    rate_limited: bool = False
    """The upstream itself asked for that wait."""
    epoch: int = 0
    """Rises whenever the replica is known to have lost its cache."""


@dataclass(frozen=True, slots=True)
class MemoryUse:
    """A launched engine's latest plan, and what the engine says that it holds now."""

    planned_bytes: Mapping[Tier, int]
    allocated_bytes: Mapping[Tier, int] = field(default_factory=dict)
    cpu_expert_layers: int | None = None
    disk_bytes_per_token: int | None = None
    decode_tokens_per_second: float | None = None


class Status(Struct, frozen=True):
    state: State
    replicas: tuple[ReplicaStatus, ...]
    waiting: int = 0
    load_seconds: float = 0.0
    """What is expected to be left of its loading; 0 when ready."""
    loads: int = 0
    restarts: int = 0
    last_error: str | None = None
    room_seconds: float = 0.0
    """The expected wait before it can begin to load, while other models finish their turn and drain."""
    eviction_seconds: float = 0.0
    """The engine time that those models are expected to lose, in loading again and rebuilding their caches."""
    memory: MemoryUse | None = None
    holds: Callable[[int], bool] | None = None
    """Where Stoker keeps the cache itself, across epochs: whether it has the prefix with this hash."""


class Prefixes(Struct, frozen=True):
    """A prompt, known only by hashes, for a backend whose cache Stoker keeps."""

    sizes: dict[int, int]
    """Each prefix's bytes, by its hash. The whole prompt is the last."""
    may_go_on: bool = False
    """A later turn may follow it."""
    replaces: int | None = None
    """The turn before, where this one has edited it."""
    near_miss: tuple[int, int] | None = None
    """Another prompt's prefix that this one leaves within a message, and the bytes that they share."""

    @property
    def size_bytes(self) -> int:
        return next(reversed(self.sizes.values()), 0)

    def shared_bytes(self, held: Prefixes) -> int:
        if self.near_miss and self.near_miss[0] in held.sizes:
            return self.near_miss[1]
        return max([self.sizes[prefix] for prefix in self.sizes.keys() & held.sizes.keys()], default=0)

    def supersedes(self, earlier: Prefixes) -> bool:
        whole = next(reversed(earlier.sizes), None)
        return whole is not None and (whole in self.sizes or whole == self.replaces)


class BodySource(Protocol):
    """Whoever made a request's body, and can make it again."""

    def drop_body(self) -> None: ...

    async def remake_body(self) -> bytes: ...


class Outgoing(Struct, frozen=True):
    endpoint: Endpoint
    body: bytes
    stream: bool = False
    replica: int = 0
    headers: Mapping[str, str] = {}
    context_tokens: int = 0
    """How much of the context it is expected to fill, for an engine whose slots share one."""
    on_sent: Callable[[], None] | None = None
    """Called when its wait for the engine and a slot is over."""
    needs_new_connection: bool = False
    may_be_too_long: bool = False
    """For a server that cuts long prompts. If it has another API that refuses them, that one is used."""
    flow: Flow = NO_KEY
    prefixes: Prefixes | None = None
    """For a backend whose status has `holds`."""
    choices: int = 1
    source: BodySource | None = None
    """For a body that is too large to keep while it waits for a slot."""


class Response(Protocol):
    """An upstream's answer, whatever its HTTP status. It holds a slot until it is closed."""

    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Looked up in lower case."""

    @property
    def retry_after_seconds(self) -> float | None: ...

    async def read(self) -> bytes:
        """The next bytes that have arrived, or none at the end."""

    def began(self) -> None:
        """The first real event has come: from now on the `idle` timeout applies, in place of `first_token`."""

    def close(self) -> None:
        """Return the slot, once. An unfinished answer's connection is cut, which stops the generation."""


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def config(self) -> BackendConfig: ...

    @property
    def capabilities(self) -> Capabilities: ...

    @property
    def state(self) -> State: ...

    def status(self, flow: Flow | None = None) -> Status:
        """Looking neither loads a model nor keeps one loaded.

        With a flow, `waiting` and cool-downs are those that its next request would meet.
        """

    async def ready(self, flow: Flow = NO_KEY) -> None:
        """Wait until the engine runs and `capabilities` holds what it says of itself."""

    async def send(self, request: Outgoing) -> Response:
        """Wait for the engine and a slot, then for the answer's headers."""

    async def context_in_force(self, replica: int) -> int | None:
        """Of a server that tells it only while the model is loaded."""

    def limit_context(self, tokens: int | None) -> None:
        """It cuts prompts at this length. For a while, that outranks the config's word and its own."""

    def succeeded(self, replica: int) -> None: ...

    def failed(
        self,
        replica: int,
        reason: str,
        retry_after_seconds: float | None = None,
        key: str | None = None,
        *,
        is_outage: bool = False,
    ) -> None:
        """Count a failure of the upstream's. Repeated ones cool the replica for that key, and an outage for all."""
