"""Putting shuffled tools back as they were. Order is all that changes: no tool, key or value is added or lost."""

from __future__ import annotations

from typing import Literal

import msgspec
from xxhash import xxh3_64_intdigest as digest

from cache.recent import Recent

Restored = tuple[list[bytes], list[Literal["tool_order", "key_order"]]]


class ToolOrder:
    def __init__(self) -> None:
        self._first_seen: Recent[tuple[int, int], dict[int, int]] = Recent(512)

    def restore(self, owner: int, tools: list[bytes], last_turns: list[bytes] | None, remember: bool) -> Restored:
        """Tools are JSON. `last_turns` are the same conversation's tools as they last went out.

        Keys are restored only within a conversation: their order steers what a model writes first, so another
        program's choice of it must not be imposed on this one.
        """
        identities = [_identity(tool) for tool in tools]
        if len(set(identities)) < len(identities):
            return tools, []
        key = owner, hash(tuple(sorted(identities)))
        places = self._first_seen.get(key) or {identity: at for at, identity in enumerate(identities)}
        if remember:
            self._first_seen.put(key, places)
        order = sorted(range(len(tools)), key=lambda at: places[identities[at]])
        earlier = {_identity(tool): tool for tool in last_turns or ()}
        restored: Restored = [earlier.get(identities[at], tools[at]) for at in order], []
        if order != sorted(order):
            restored[1].append("tool_order")
        if any(earlier.get(identity, tool) != tool for identity, tool in zip(identities, tools, strict=True)):
            restored[1].append("key_order")
        return restored


def _identity(tool: bytes) -> int:
    return digest(msgspec.json.encode(msgspec.json.decode(tool), order="sorted"))
