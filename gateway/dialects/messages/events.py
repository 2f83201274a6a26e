"""The parts of a Messages answer that Stoker reads."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct


class Piece(Struct, gc=False):
    """A block, or any delta."""

    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None
    partial_json: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    stop_reason: str | None = None


class Event(Struct, gc=False):
    """An event of a stream, or a whole message."""

    type: str = ""
    id: str | None = None
    model: str | None = None
    index: int = 0
    message: Event | str | None = None
    content: list[Piece] | None = None
    content_block: Piece | None = None
    delta: Piece | None = None
    stop_reason: str | None = None
    usage: Any = None
    error: Any = None


EVENT = msgspec.json.Decoder(Event)
