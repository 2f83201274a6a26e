"""What a check is given."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct


class ToolCall(Struct, frozen=True):
    name: str
    arguments: str


class Answer(Struct, frozen=True):
    text: str
    calls: list[ToolCall]
    has_other_content: bool = False


class Asked(Struct, frozen=True):
    """What the request said of the form of its answer."""

    tools: dict[str, Any] = {}
    """The JSON Schema of each function's arguments, or None for a tool that has none that Stoker can know."""
    tool_choice: Literal["auto", "none", "required"] = "auto"
    forced_tool: str | None = None
    wants_json: bool = False
    schema: Any = None
    may_be_empty: bool = False
    """It continues a prefill, or has stop sequences."""
