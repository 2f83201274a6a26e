"""The parts of a Messages request that Stoker reads."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.dialects.body import Fields, Json
from gateway.dialects.openai import Count

OUR_SIGNATURE = "c3Rva2VyOnVuc2lnbmVk"
"""On all thinking that Anthropic did not sign. It is "stoker:unsigned" in base64, for clients that decode it."""
SEAL = "c3Rva2VyOnN0YXRl"
"""Opens a signature that holds a model's sealed state. It is "stoker:state", and the whole is still base64."""
THINKING = ("thinking", "redacted_thinking")

_BILLING = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_BILLING_BLOCK = re.compile(rb'\[\{"type":"text","text":"x-anthropic-billing-header:[^"\\]*"\},')


class Source(Struct, gc=False):
    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: str | list[Block] = ""


class Block(Struct, gc=False):
    """Content of any type, known or not."""

    type: str
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    tool_name: str = ""
    is_error: bool | None = None
    title: str | None = None
    context: str | None = None
    source: Source | str | None = None
    content: str | list[Block] | Json | None = None

    @property
    def is_foreign_thinking(self) -> bool:
        return self.type == "thinking" and (self.signature in (None, "", OUR_SIGNATURE) or bool(self.seal))

    @property
    def seal(self) -> str:
        return self.signature.removeprefix(SEAL) if self.signature and self.signature.startswith(SEAL) else ""


class Message(Struct, gc=False):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]


class Tool(Struct):
    type: str | None = None
    name: str = ""
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None

    @property
    def is_hosted(self) -> bool:
        """Anthropic runs it, or at least keeps its definition."""
        return self.type not in (None, "custom")


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: str
    budget_tokens: Count | None = None


class Format(Struct):
    schema: Json


class OutputConfig(Struct):
    effort: Any = None
    format: Format | None = None


class Metadata(Struct):
    user_id: str | None = None


class MessagesOptions(Struct):
    model: str | None = None
    stream: bool | None = None
    max_tokens: Count | None = None
    stop_sequences: list[Annotated[str, Meta(min_length=1)]] | None = None
    tool_choice: ToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: Format | None = None
    metadata: Metadata | None = None


OPTIONS = msgspec.json.Decoder(MessagesOptions)
MESSAGE = msgspec.json.Decoder(Message)
SYSTEM = msgspec.json.Decoder(str | list[Block] | None)
TOOLS = msgspec.json.Decoder(list[Tool] | None)


def blocks(content: str | list[Block] | Json | None) -> list[Block]:
    if isinstance(content, dict):  # a hosted tool's result
        return [Block(str(content.get("type")))]
    return [Block("text", content)] if isinstance(content, str) else content or []


def steady_system(fields: Fields) -> bytes:
    """`system` in bytes that are the same each turn: Claude Code opens it with a block that is not."""
    system = memoryview(fields.get("system", b"null"))
    return b"[" + system[block.end() :] if (block := _BILLING_BLOCK.match(system)) else bytes(system)


def instructions(system: str | list[Block] | None) -> str:
    """The system prompt without Claude Code's billing line, which changes and would ruin any other cache."""
    return "\n\n".join(filter(None, (_BILLING.sub("", block.text) for block in blocks(system))))
