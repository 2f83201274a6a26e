"""The items of a Responses conversation, and how those that Stoker made are told from a provider's."""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec import Raw, Struct

from gateway.dialects import body as bodies
from gateway.dialects.body import Fields, Json
from gateway.dialects.translations import VOICES, Voice

ID_MARK = "_stoker"
"""Follows the usual prefix in every id that Stoker makes: `msg_stoker…`."""
SEAL = "stoker:"
"""Opens the `encrypted_content` of every reasoning item that Stoker makes. Clients drop ids, but keep this."""

CALLS = ("function_call", "custom_tool_call")
OUTPUTS = ("function_call_output", "custom_tool_call_output")
TOOL_LISTS = ("additional_tools", "tool_search_output")
_READABLE = ("message", "reasoning", *CALLS, *OUTPUTS, *TOOL_LISTS)


class Part(Struct, gc=False):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    filename: str | None = None
    input_audio: Json | None = None

    @property
    def words(self) -> str | None:
        return self.refusal if self.text is None else self.text

    @property
    def media(self) -> Json | None:
        """As a part of a chat message. A file that only its provider can find has none."""
        if self.image_url:
            detail = {"detail": self.detail} if self.detail in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": self.image_url, **detail}}
        if self.file_data:
            return {"type": "file", "file": {"file_data": self.file_data, "filename": self.filename or "file"}}
        return {"type": "input_audio", "input_audio": self.input_audio} if self.input_audio else None


class Item(Struct, gc=False):
    type: str | None = None
    id: str | None = None
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: str | list[Part] | None = None
    summary: list[Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    namespace: str | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: str | list[Part] | None = None
    tools: list[Json] | None = None

    @property
    def given(self) -> str | list[Part]:
        return self.content or self.output or self.summary or ""

    @property
    def parts(self) -> list[Part]:
        """Plain text has no parts."""
        return [] if isinstance(given := self.given, str) else given

    @property
    def text(self) -> str:
        given = self.given
        return given if isinstance(given, str) else "\n".join([words for part in given if (words := part.words)])

    @property
    def is_ours(self) -> bool:
        return is_our_id(self.id) or (self.encrypted_content or "").startswith(SEAL)

    @property
    def seal(self) -> str:
        content = self.encrypted_content or ""
        return content.removeprefix(SEAL) if content.startswith(SEAL) else ""

    @property
    def is_providers_reasoning(self) -> bool:
        """Reasoning that only its maker can read. All that others see is a summary, which no model wrote as thought."""
        return not (self.is_ours or self.content) and bool(self.encrypted_content or self.id)

    @property
    def obstacle(self) -> str | None:
        """Why it has no place in a chat. A hosted tool's past work is no obstacle: the answers after it remain."""
        kind = self.type or ""
        if kind == "item_reference":
            return "an `item_reference` needs the provider that stored the item: send the item itself"
        if kind not in _READABLE and not (kind.endswith(("_call", "_output")) or kind.startswith("mcp_")):
            return f"an item of type {kind[:40]!r} needs OpenAI's own API: send the history as messages"
        for part in self.parts:
            if part.words is None and part.media is None:
                return f"a part of type {part.type[:40]!r} has no data here (a file id?): send it inline, as base64"
        return None


class _Head(Struct, gc=False):
    type: str | None = None
    id: str | None = None
    role: str | None = None

    @property
    def kind(self) -> str:
        return self.type or ("item_reference" if self.id and not self.role else "message")


_HEAD = msgspec.json.Decoder(_Head)
_ARGUMENTS = msgspec.json.Decoder(dict[str, Raw])
_ITEM = msgspec.json.Decoder(Item)


def read_item(raw: Raw) -> Item:
    """Of a kind that Stoker does not translate, only the type and id are read: the rest is the provider's affair."""
    head = _HEAD.decode(raw)
    if (kind := head.kind) not in _READABLE:
        return Item(kind, head.id)
    item = _ITEM.decode(raw)
    item.type = kind
    if kind == "message" and not item.role:
        raise msgspec.ValidationError("a message needs a `role`")
    if kind in CALLS and not (item.call_id and item.name):
        raise msgspec.ValidationError("a call needs a `call_id` and a `name`")
    if item.arguments:
        item.arguments = _as_object(item.arguments)
    return item


def voice_of(raw: Raw) -> Voice:
    head = _HEAD.decode(raw)
    if head.kind in OUTPUTS:
        return "user"
    return VOICES.get(head.role or "assistant", "user") if head.kind in ("message", *CALLS) else "other"


def _as_object(arguments: str) -> str:
    """Clients bring back a call that was cut off or garbled, and llama.cpp would fail on it in every later turn."""
    try:
        _ARGUMENTS.decode(arguments)
    except (msgspec.DecodeError, RecursionError):
        return msgspec.json.encode({"invalid_arguments": arguments}).decode()
    return arguments


def raw_items(fields: Fields) -> list[Raw]:
    """The items of `input`, of which a string is one. With none, a provider's stored state must stand in."""
    given = bytes(memoryview(fields.get("input", b"null"))[:4])
    if given.startswith(b'"'):
        return [Raw(b'{"role":"user","content":%b}' % bytes(fields["input"]))]
    if given in (b"null", b"[]") and fields.keys() & {"prompt", "previous_response_id", "conversation"}:
        return []
    return bodies.items(fields, "input")


def is_our_id(identifier: str | None) -> bool:
    return ID_MARK in (identifier or "")[:16]
