"""A row of the table of quirks."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from backends.interface import Capabilities, Endpoint
from gateway.dialects.body import Fields
from gateway.dialects.quirks.draft import Draft

Holds = Callable[[Capabilities], bool]
Refusal = Callable[[str], str | None]
"""Of an error's text: None if it is about something else, or else what the edit must know of it, which may be ""."""
Memory = Literal["backend", "key", "effort", "request"]
"""Whose later requests get an edit that a refusal has taught: everyone's, that key's, that key's which ask for the same
effort, or nobody's. An edit that loses something is never for everyone, as an odd request can provoke any refusal."""
Reach = Literal["options", "messages", "history"]
"""What edits go through: no messages but perhaps the last, each turn by itself, or several turns together."""

CHAT: tuple[Endpoint, ...] = ("chat/completions",)


@dataclass(frozen=True, slots=True)
class Quirk:
    name: str
    edit: Callable[[Draft], None] | None = None
    """None where the change is not to the body."""
    edit_with: Callable[[Draft, str], None] | None = None
    """In place of `edit`, for one that takes what the refusal said."""
    holds: Holds | None = None
    """The backends that are known to have it, and need not refuse first."""
    refusal: Refusal | None = None
    memory: Memory = "key"
    endpoints: tuple[Endpoint, ...] = CHAT
    is_for_translations: bool = False
    """`holds` only for a chat request that Stoker wrote. A client's own goes as it is, until it is refused."""
    edits_messages: bool = False
    """It may change other messages than the last. Without this, it is shown only a history's latest turns."""
    spans_turns: Callable[[Fields], bool] | None = None
    """The chat requests in which it must see the whole history, and not a few turns at a time."""
    source: str = ""


def says(pattern: str) -> Refusal:
    """What its groups capture goes to the edit."""
    compiled = re.compile(pattern, re.IGNORECASE)
    return lambda text: "".join(match.groups("")) if (match := compiled.search(text)) else None


def on(*servers: str, models: str = "") -> Holds:
    """With no servers, on any."""
    pattern = re.compile(models, re.IGNORECASE)
    return lambda it: (not servers or it.server in servers) and bool(pattern.search(it.model or ""))


def lacks(flag: str) -> Holds:
    """The price table says so."""
    return lambda it: it.supports.get(flag) is False


def claude(has: str = "reasoning", but_not: str = "") -> Holds:
    """For Claude at its makers and their resellers, the price table's silence on a flag means no."""
    is_claude = on("anthropic", "bedrock", "vertex_ai", "azure_ai", models="claude")
    return lambda it: is_claude(it) and it.supports.get(has, False) and not it.supports.get(but_not)


def either(*conditions: Holds) -> Holds:
    return lambda it: any(holds(it) for holds in conditions)
