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
from gateway.dialects.hints import Hints
from gateway.dialects.reader import Reader
from gateway.dialects.segments import SegmentMemo
from gateway.failures import Failure, Remedy

_SETTINGS = (
    "tool_choice", "thinking", "reasoning", "reasoning_effort", "output_config", "chat_template_kwargs", "cache_salt",
)  # fmt: skip
_FORMS = ("tool_choice", "response_format", "text", "output_config", "output_format")
_NOTHING = (b"null", b'""', b"[]")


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

    @property
    def settings(self) -> int:
        """A hash of what, beside the prompt, a cache may tell requests apart by."""
        given = [bytes(self.fields[name]) for name in _SETTINGS if name in self.fields]
        return hash((*given, self.prompt.has_media))

    @property
    def has_cache_options(self) -> bool:
        return "prompt_cache_options" in self.fields

    @property
    def has_cache_key(self) -> bool:
        return "prompt_cache_key" in self.fields

    @property
    def constrains_form(self) -> bool:
        return not self.fields.keys().isdisjoint(_FORMS)

    @property
    def may_end_at_once(self) -> bool:
        """An empty answer can be right: it continues a text, or meets a stop sequence."""
        is_prefill = bool(self.prompt.segments) and self.prompt.segments[-1].role == "assistant"
        return is_prefill or not self.fields.keys().isdisjoint(("prompt", "stop", "stop_sequences"))

    @property
    def variant(self) -> int | None:
        """Equal for two requests on one prompt if the second asks for the first again. None for deliberate sampling."""
        if self.choices > 1 or bytes(self.fields.get("temperature", b"0")).strip(b"0.") not in (b"", b"null"):
            return None
        return hash(
            (self.settings, self.max_tokens, *[bytes(self.fields.get(name, b"")) for name in ("seed", *_FORMS)])
        )

    def locate(self, segment: int) -> str:
        """Where a segment of the prompt stands in the body."""
        dialect, prompt = self.dialect, self.prompt
        before = ["tools"] * prompt.has_tools
        if dialect.instructions and bytes(self.fields.get(dialect.instructions, b"null")) not in _NOTHING:
            before.append(dialect.instructions)
        return before[segment] if segment < len(before) else f"{dialect.history}[{segment - len(before)}]"


class Target(Struct, frozen=True):
    """What one attempt's request must be fitted to."""

    abilities: Abilities
    max_tokens: int | None = None
    """A limit to put in place of the client's."""
    remedies: frozenset[Remedy] = frozenset()
    client_headers: Mapping[bytes, bytes] = {}
    """For a dialect to pick its own from. The rest, credentials above all, never go upstream."""
    hints: Hints = Hints()


class Passage(Struct, frozen=True):
    """One attempt on the wire: what to send, and how to read what comes back."""

    endpoint: Endpoint
    body: bytes
    reader: Reader
    headers: Mapping[str, str] = {}
    left_out: tuple[str, ...] = ()
    """What the request offered that this backend cannot have, such as a hosted tool."""
    repairs: tuple[str, ...] = ()


class Dialect(ABC):
    endpoint: ClassVar[Endpoint]
    service: ClassVar[Service] = "chat"
    takes_cache_hints: ClassVar[bool] = True
    history: ClassVar[str] = "messages"
    instructions: ClassVar[str | None] = None
    """The field that holds them, where they stand apart from the history."""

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

    def as_chat(self, call: Call, with_history: bool) -> tuple[Json, tuple[str, ...]]:
        """The request in chat form, for a check, and the names of what chat cannot express."""
        return dict(call.fields), ()
