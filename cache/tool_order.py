"""Putting shuffled tools back as they were. Order is all that changes: no tool, key or value is added or lost."""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest as digest

from cache.recent import Recent


class RestoredTools(Struct, frozen=True):
    tools: list[bytes]
    repairs: tuple[Literal["tool_order", "key_order"], ...] = ()
    tool_set: tuple[int, int] | None = None
    """Stands for these tools and their owner, in whatever order. None if some tool is listed twice."""
    places: dict[int, int] = {}
    """Each tool's position, by its identity."""


class ToolOrder:
    def __init__(self) -> None:
        self.first_seen: Recent[tuple[int, int], dict[int, int]] = Recent(512)

    def restore(self, owner: int, tools: list[bytes], last_turns: list[bytes] | None) -> RestoredTools:
        """Changes nothing. Tools are JSON. `last_turns` are the same conversation's tools as they last went out.

        Keys are restored only within a conversation: their order steers what a model writes first, so another
        program's choice of it must not be imposed on this one.
        """
        identities = [_identity(tool) for tool in tools]
        if len(set(identities)) < len(identities):
            return RestoredTools(tools)
        tool_set = owner, hash(tuple(sorted(identities)))
        places = self.first_seen.get(tool_set) or {identity: at for at, identity in enumerate(identities)}
        order = sorted(range(len(tools)), key=lambda at: places[identities[at]])
        earlier = {_identity(tool): tool for tool in last_turns or ()}
        repairs: list[Literal["tool_order", "key_order"]] = []
        if order != sorted(order):
            repairs.append("tool_order")
        if any(earlier.get(identity, tool) != tool for identity, tool in zip(identities, tools, strict=True)):
            repairs.append("key_order")
        return RestoredTools([earlier.get(identities[at], tools[at]) for at in order], tuple(repairs), tool_set, places)

    def remember(self, restored: RestoredTools) -> None:
        if restored.tool_set:
            self.first_seen.put(restored.tool_set, restored.places)


def _identity(tool: bytes) -> int:
    return digest(msgspec.json.encode(msgspec.json.decode(tool), order="sorted"))
