"""What each engine's file provides."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from backends.config import BackendConfig, Service
from backends.interface import Capabilities, MemoryUse, Outgoing, Tier
from backends.sharing.pools import Amounts
from backends.translated import Translator

LOOPBACK = "127.0.0.1"


class Get(Protocol):
    async def __call__(self, path: str, question: object = None) -> object | None:
        """Fetch a path from the engine, posting the question if there is one: its JSON, or `None` if it has none."""


class LaunchError(Exception):
    """The message continues a sentence that begins with the backend's name."""


@dataclass(frozen=True, slots=True)
class Savable:
    identity: str
    """Launches with the same one can read each other's KV state."""
    flags: Sequence[str]
    """They turn saving on. The folder follows the last."""


@dataclass(frozen=True, slots=True)
class PromptCache:
    """RAM beyond its needs, which an engine fills with idle conversations unless it is given a limit."""

    default_bytes: int
    arguments_for: Callable[[int], Sequence[str]]
    """They limit it to so many bytes."""


@dataclass(frozen=True, slots=True)
class Footprint:
    needs: Amounts
    use: MemoryUse
    weight_bytes: int
    arguments: Sequence[str] = ()
    """They make the engine keep to it."""
    prompt_cache: PromptCache | None = None


class Sizing(Protocol):
    """How much memory a launch takes, and where. `survey` and `fit` block."""

    def survey(self) -> Amounts:
        """What is free now in each pool that it may use."""

    def fit(self, room: Amounts, step_down: int) -> Footprint:
        """Each step down leaves more of the GPUs unused, where that is possible. Refuses with a `LaunchError`."""

    def allocated(self, start_log: str) -> Mapping[Tier, int]:
        """What the engine says that it took."""


@dataclass(frozen=True, slots=True)
class Launch:
    command: Sequence[str]
    """`address` and the user's `args` are added to this. `{port}` is filled in, here and in the environment."""
    key_variable: str
    """The key travels in the environment, because any user can read a command line. `{key}` there stands for it too."""
    sizing: Sizing
    env: Mapping[str, str] = field(default_factory=dict)
    serves: Service | None = None
    context: int | None = None
    address: Sequence[str] = ("--host", LOOPBACK, "--port", "{port}")
    """Empty where Stoker cannot say where to listen. The server is then stopped if it is open to other machines."""
    savable: Savable | None = None
    fallback: Callable[[], Launch | None] = lambda: None
    """Blocks. A plainer way to run the same model, for when this one does not fit or does not start."""
    description: str = ""
    """What sets it apart from its fallbacks, for the log."""
    installer: str | None = None
    """A module that installs a faster engine than this one, to be run in the background."""
    is_superseded: Callable[[], bool] = lambda: False
    """Whether a launch made now would be a better one."""
    is_spoiled_by_drafts: Callable[[bytes], bool] = lambda body: False
    """Whether this launch's speculation would make its answer to a request wrong."""


@dataclass(frozen=True, slots=True)
class Translation:
    """A request in an engine's own API, and what turns its answer back."""

    path: str
    body: bytes
    translator: Translator


async def lists_models(get: Get) -> bool:
    return await get("/v1/models") is not None


@dataclass(frozen=True, slots=True)
class Engine:
    """Everything that Stoker knows of one kind of engine. Routing, the cache and the fleet go by these traits."""

    probe: Callable[[Get, BackendConfig], Awaitable[Capabilities | None]]
    """What a running engine says of itself, or `None` if it says nothing."""
    prepare: Callable[[BackendConfig], Launch] | None = None
    """Blocks while it finds or fetches what a launch needs. Without it, the engine can only be attached by `url`."""
    has_started: Callable[[Get], Awaitable[bool]] = lists_models
    """Polled only after a launch. An attached engine is asked only `probe` and `ping_path`."""
    can_compute: Callable[[Get], Awaitable[bool]] | None = None
    """For an engine that can stay up, and call itself healthy, after its GPU has run out of memory."""
    translate: Callable[[Outgoing, Capabilities, BackendConfig], Translation] | None = None
    """For an engine that is spoken to in its own API. It may block, and raises `CannotBeSent`."""
    context_in_force: Callable[[Get, str], Awaitable[int | None]] | None = None
    """For one that settles a model's context only as it loads it."""
    ping_path: str = "/v1/models"
    """Fetched from an idle attached engine, to see that it is there. It must not wake, load or interrupt a model."""
    reuses_connection_after_stream: bool = True
    foresee: Callable[[BackendConfig], Sizing | None] = lambda config: None
    """Blocks. The sizing of a model that is still to be fetched, if that can be known without its weights."""
    is_local: bool = True
    """False for one that may be a proxy to anywhere. Its backend must then say `local: true`, or give a price."""
    cuts_long_prompts: bool = False
    """It may shorten a prompt that does not fit. Others refuse one, so they are left to judge the close cases."""
    best_for: tuple[str, ...] = ()
    """The shapes of request (see `routing/shape.py`) on which it is assumed fastest, until speeds are measured."""
    predicts_speed: bool = False
    """Its `Sizing` gives a decode speed."""
    saves_state: bool = False
    """Its launches can keep their KV cache on disk, for `cache.persist`."""
    rebuilds_tools: bool = False
    """It hands each tool's keys to the chat template in an order of its own."""
