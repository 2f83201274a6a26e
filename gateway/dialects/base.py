"""What every API dialect provides, and the parsed request that they all produce."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest as digest

from backends.config import Service
from backends.interface import Capabilities, Endpoint
from backends.translated import Translator
from cache.prompt import Prompt
from gateway.dialects import edits
from gateway.dialects.body import Fields, Json
from gateway.dialects.hints import Hints
from gateway.dialects.reader import Reader
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.tool_names import may_offer_unfit_names, with_fitting_names
from gateway.dialects.translations import Translations
from gateway.failures import Failure, Workaround

_NOTHING = (b"null", b'""', b"[]")
_LEAVES_FORM_OPEN = re.compile(rb'null|"auto"|\{"(?:type": ?"auto|(?:effort|verbosity)": ?"\w+)"\}')
"""What coding agents put in such fields on every turn."""


class ParsedRequest(Struct, frozen=True):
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
    translations: Translations = msgspec.field(default_factory=lambda: Translations(0))
    """What earlier requests were translated to."""

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.fields.values()))

    @property
    def settings(self) -> int:
        """A hash of what, beside the prompt, a cache may tell requests apart by."""
        given = [bytes(self.fields[name]) for name in self.dialect.cache_setting_fields if name in self.fields]
        return digest(b"\0".join(given), self.prompt.has_media)  # unlike `hash`, the same in every process

    @property
    def has_cache_options(self) -> bool:
        return "prompt_cache_options" in self.fields

    @property
    def has_cache_key(self) -> bool:
        return "prompt_cache_key" in self.fields

    @property
    def constrains_form(self) -> bool:
        given = map(self.fields.__getitem__, self.fields.keys() & self.dialect.form_fields)
        return not all(map(_LEAVES_FORM_OPEN.fullmatch, given))

    @property
    def may_end_at_once(self) -> bool:
        """An empty answer can be right: it continues a text, or meets a stop sequence."""
        is_prefill = bool(self.prompt.segments) and self.prompt.segments[-1].role == "assistant"
        return is_prefill or not self.fields.keys().isdisjoint(self.dialect.early_end_fields)

    @property
    def variant(self) -> int | None:
        """A hash of the options that make another answer to one prompt a different one. None if it is sampled."""
        if self.choices > 1 or bytes(self.fields.get("temperature", b"1")).strip(b"0."):  # the APIs default to 1
            return None
        given = [bytes(self.fields.get(name, b"")) for name in ("seed", *self.dialect.form_fields)]
        return hash((self.settings, self.max_tokens, *given))

    @property
    def effort(self) -> str | None:
        """The reasoning effort that was asked for."""
        for name in self.dialect.effort_fields:
            if name in self.fields:
                value = msgspec.json.decode(self.fields[name])
                if isinstance(effort := value.get("effort") if isinstance(value, dict) else value, str):
                    return effort[:32].lower() if effort.isprintable() else None
        return None

    def locate(self, segment: int) -> str:
        """Where a segment of the prompt stands in the body."""
        dialect, prompt = self.dialect, self.prompt
        before = ["tools"] * prompt.has_tools
        if dialect.instructions and bytes(self.fields.get(dialect.instructions, b"null")) not in _NOTHING:
            before.append(dialect.instructions)
        return before[segment] if segment < len(before) else f"{dialect.history}[{segment - len(before)}]"


class Target(Struct, frozen=True):
    """What one attempt's request must be fitted to."""

    capabilities: Capabilities
    max_tokens: int | None = None
    """A limit to put in place of the client's."""
    workarounds: frozenset[Workaround] = frozenset()
    client_headers: Mapping[bytes, bytes] = {}
    """For a dialect to pick its own from. The rest, credentials above all, never go upstream."""
    hints: Hints = Hints()
    max_tool_uses: int | None = None
    """Of the provider's own tools, where a budget can pay for no more."""


class UpstreamRequest(Struct, frozen=True):
    """What one attempt sends to a backend, and the reader that turns the answer into the client's dialect."""

    endpoint: Endpoint
    body: bytes
    reader: Reader
    headers: Mapping[str, str] = {}
    left_out: tuple[str, ...] = ()
    """What the request offered that this backend cannot have, such as a hosted tool."""
    repairs: tuple[str, ...] = ()
    translator: Translator | None = None
    """Turns the answer into what the reader takes, where the endpoint gives something else."""


class Dialect(ABC):
    """One API that clients speak. A subclass has its path, its field names and its edits to a prompt."""

    path: ClassVar[str]
    """Where clients post it."""
    endpoint: ClassVar[Endpoint]
    """Its name in records, and its path below an upstream's base URL."""
    summary: ClassVar[str]
    example: ClassVar[Json]
    """A smallest request. With the summary, it goes into /openapi.json."""
    service: ClassVar[Service] = "chat"
    default_route: ClassVar[str | None] = None
    """For an API whose clients name no model: see `Policy.default`."""
    takes_cache_hints: ClassVar[bool] = True
    history: ClassVar[str] = "messages"
    instructions: ClassVar[str | None] = None
    """The field that holds them, where they stand apart from the history."""
    cache_setting_fields: ClassVar[tuple[str, ...]] = ()
    """A change to one of these may make a cache miss, though the prompt is the same."""
    effort_fields: ClassVar[tuple[str, ...]] = ()
    """Each holds the reasoning effort, as a string or under `effort`."""
    form_fields: ClassVar[tuple[str, ...]] = ()
    """These prescribe the form of the answer."""
    early_end_fields: ClassVar[tuple[str, ...]] = ()
    """With one of these, an empty answer can be right."""

    @abstractmethod
    def parse(self, body: bytes, memo: SegmentMemo) -> ParsedRequest: ...

    @abstractmethod
    def upstream_request(self, parsed: ParsedRequest, target: Target) -> UpstreamRequest: ...

    @abstractmethod
    def error_body(self, failure: Failure) -> Json: ...

    @abstractmethod
    def error_event(self, failure: Failure, reader: Reader | None) -> bytes:
        """The end of a failed stream, in the form that makes clients raise. `reader` made what has gone out, if any."""

    def request_for(self, parsed: ParsedRequest, target: Target) -> UpstreamRequest:
        """`upstream_request`, with tool names that every provider takes. A history is searched only for a reason."""
        sent = self.upstream_request(parsed, target)
        if not ("rename_tools" in target.workarounds or may_offer_unfit_names(parsed.fields, parsed.translations)):
            return sent
        body, sent.reader.tool_names = with_fitting_names(sent.body)
        return msgspec.structs.replace(sent, body=body)

    def keep_alive(self, client_headers: Mapping[bytes, bytes]) -> bytes:
        """What holds this client on a silent stream."""
        return b": keep-alive\n\n"

    def obstacle(self, parsed: ParsedRequest, capabilities: Capabilities) -> str | None:
        """Why this request cannot be put to such a backend, if it cannot."""
        return None

    def as_chat(self, parsed: ParsedRequest, with_history: bool) -> tuple[Json, tuple[str, ...]]:
        """The request in chat form, for a check, and the names of what chat cannot express."""
        return dict(parsed.fields), ()

    def tools_of(self, parsed: ParsedRequest) -> list[bytes]:
        """This and the next two serve cache repair. They suit any API that lists tools and history as chat does."""
        return edits.tools_in(parsed.fields)

    def with_tools(self, parsed: ParsedRequest, tools: list[bytes], memo: SegmentMemo) -> ParsedRequest:
        return self.parse(edits.with_tools(parsed.fields, tools), memo)

    def with_lines_last(self, parsed: ParsedRequest, lines: list[bytes], memo: SegmentMemo) -> ParsedRequest:
        """With these lines of the instructions moved to a last message of their own."""
        turns = len(parsed.prompt.segments) - parsed.prompt.preamble
        return self.parse(edits.with_lines_last(parsed.fields, lines, self.instructions, self.history, turns), memo)
