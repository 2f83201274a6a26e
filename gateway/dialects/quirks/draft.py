"""A request on its way to one backend, as the quirks edit it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw

from backends.interface import Capabilities, Endpoint
from gateway.dialects.body import Json

LIMITS = ("max_tokens", "max_completion_tokens")
_DEFAULTS = {
    "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "parallel_tool_calls": True, "store": False,
    "tool_choice": "auto", "add_generation_prompt": False, "n": 1, "service_tier": "auto",
}  # fmt: skip
_LIST = msgspec.json.Decoder(list[Raw])


@dataclass(slots=True)
class Draft:
    """The body's values are the client's bytes until an edit replaces them. An edit never changes one in place."""

    endpoint: Endpoint
    body: Json
    capabilities: Capabilities
    left_out: list[str] = field(default_factory=list)

    @property
    def history(self) -> str:
        return "input" if self.endpoint == "responses" else "messages"

    def get(self, name: str) -> Any:
        return decoded(self.body[name]) if name in self.body else None

    def object(self, name: str) -> Json:
        value = self.get(name)
        return value if isinstance(value, dict) else {}

    def drop(self, *names: str) -> None:
        """Each is named as left out, unless it asked for nothing."""
        for name in names:
            if name in self.body and asks_something(name, self.body.pop(name)):
                self.left_out.append(name)

    def drop_inside(self, name: str, inner: str) -> None:
        value = self.object(name)
        if inner in value:
            self.left_out += [f"{name}.{inner}"] * (value.pop(inner) is not None)
            self.body[name] = value
            if not value:
                del self.body[name]

    def items(self, name: str) -> list[Any]:
        """A list's items, undecoded. There are none if it is no list."""
        value = self.body.get(name)
        if isinstance(value, Raw):
            return _LIST.decode(value) if bytes(memoryview(value)[:1]) == b"[" else []
        return list(value) if isinstance(value, list) else []

    def backwards(self) -> Iterator[Json]:
        """The history from its end, decoded only as far as it is read."""
        return map(decoded, reversed(self.items(self.history)))

    def edit_items(self, name: str, sign: bytes, edit: Callable[[Json], Json]) -> None:
        """Only the items whose JSON matches `sign` are decoded, and those that `edit` leaves alone keep their bytes."""
        pattern, value = re.compile(sign), self.body.get(name)
        if value is None or not pattern.search(value if isinstance(value, Raw) else msgspec.json.encode(value)):
            return
        items = self.items(name)
        for at, item in enumerate(items):
            encoded = item if isinstance(item, Raw) else msgspec.json.encode(item)
            given = msgspec.json.decode(encoded) if pattern.search(encoded) else None
            if isinstance(given, dict) and (edited := edit(msgspec.json.decode(encoded))) != given:
                items[at], self.body[name] = edited, items


def asks_something(name: str, value: object) -> bool:
    return decoded(value) not in (None, _DEFAULTS.get(name))


def decoded(value: object) -> Any:
    """A copy, with nothing left as bytes."""
    return msgspec.json.decode(msgspec.json.encode(value))


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
