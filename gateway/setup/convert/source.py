"""The file to convert. It remembers which settings were read, so that none is dropped unnoticed."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.config.syntax import parse
from gateway.errors import UserError

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class SourceError(UserError):
    """Names a setting, never its value."""


class Settings:
    """One mapping of the file."""

    def __init__(self, values: object, where: str = "") -> None:
        if not isinstance(values, dict | None):
            raise SourceError(f"{where or 'the top level'} is not `key: value` pairs. Correct it")
        self.values: dict[str, Any] = values or {}
        self.where = where
        self.defaults: list[Settings] = []
        """Where to look for a setting that this lacks."""
        self._read: set[str] = set()
        self._parts: dict[str, Settings] = {}

    def place(self, name: str) -> str:
        shown = name if re.fullmatch(r"[\w ./:@*+-]{1,80}", name) and not re.search("key:", name) else "…"
        return f"{self._owner(name).where}.{shown}".removeprefix(".")

    def has(self, name: str) -> bool:
        return self._owner(name).values.get(name) not in (None, "", [], {})

    def take(self, name: str) -> Any:
        for each in (self, *self.defaults):
            each._read.add(name)
        return self._owner(name).values.get(name)

    def text(self, name: str) -> str:
        return as_text(self.take(name), self.place(name))

    def number(self, name: str) -> float | None:
        try:
            number = float(text) if (text := self.text(name)) else None
        except ValueError:
            number = math.nan
        if number is not None and not abs(number) < 1e15:
            raise SourceError(f"{self.place(name)} is not a usable number. Write one in its place")
        return number

    def items(self, name: str) -> list[Any]:
        value = self.take(name)
        return value if isinstance(value, list) else [] if value in (None, "") else [value]

    def texts(self, name: str) -> list[str]:
        return list(filter(None, (as_text(item, self.place(name)) for item in self.items(name))))

    def section(self, name: str) -> Settings:
        return self._part(self.take(name), self.place(name), name)

    def sections(self, name: str) -> list[Settings]:
        place = self.place(name)
        return [self._part(item, f"{place}[{at}]", f"{name}[{at}]") for at, item in enumerate(self.items(name))]

    def mapping(self, name: str) -> dict[str, Any]:
        """For a mapping that is carried over whole."""
        return Settings(self.take(name), self.place(name)).values

    def skip(self) -> None:
        """For a part that is reported as a whole."""
        self._read.update(self.values)
        self._parts.clear()

    def unread(self) -> Iterator[tuple[str, str]]:
        """The name and place of each setting that nothing took."""
        yield from ((name, self.place(name)) for name in self.values if name not in self._read and self.has(name))
        for part in self._parts.values():
            yield from part.unread()

    def _part(self, values: object, where: str, key: str) -> Settings:
        return self._parts.setdefault(key, Settings(values, where))

    def _owner(self, name: str) -> Settings:
        return next((each for each in (self, *self.defaults) if each.values.get(name) is not None), self)


def as_text(value: object, where: str) -> str:
    if isinstance(value, dict | list):
        raise SourceError(f"{where} is not a single value. Correct it")
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value).strip()


def read_source(path: Path) -> Settings:
    return Settings(_plain(parse(path)))


def _plain(node: Node) -> Any:
    """Of two equal keys the last counts, as in LiteLLM. A date or a version stays the text that was typed."""
    if isinstance(node, SequenceNode):
        return [_plain(item) for item in node.value]
    if isinstance(node, MappingNode):
        own = {key.value if isinstance(key.value, str) else "…": _plain(value) for key, value in node.value}
        merged = own.pop("<<", [])
        for source in merged if isinstance(merged, list) else [merged]:
            own = Settings(source, f"what `<<` merges near line {node.start_mark.line + 1}").values | own
        return own
    assert isinstance(node, ScalarNode)
    if node.style is None and (number := re.fullmatch(r"-?(?:0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d\d?)?", node.value)):
        return float(node.value) if any(number.groups()) else int(node.value)
    return node.value if node.style else _WORDS.get(node.value.lower(), node.value)
