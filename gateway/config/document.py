"""From YAML nodes to plain data in the model's spelling, remembering each value's line."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from pydantic import JsonValue
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.config.errors import Problem, Where, closest, suggestion
from gateway.config.interpolation import InterpolationError, interpolate
from gateway.config.slot import Slot

_NULLS = ("", "~", "null", "Null", "NULL")
_KINDS = {MappingNode: "`key: value` pairs", SequenceNode: "a list", ScalarNode: "a single value"}
_Pairs = dict[str, tuple[Node, Node]]


class Document:
    """One config file, read along the model's annotations. It knows no field by name."""

    def __init__(self, root: Node, model: type, environ: Mapping[str, str], is_used: Callable[[Where], bool]) -> None:
        self.problems: list[Problem] = []
        self._environ = environ
        self._is_used = is_used
        self._lines: dict[Where, int] = {}
        self._typed: dict[Where, str] = {}
        self._faulty: set[Where] = set()
        self.data = self._read(root, model, (), root)

    def __contains__(self, where: Where) -> bool:
        return where in self._lines

    def report(self, where: Where, text: str) -> None:
        """Note a problem, unless it follows from one that reading already found in the same value."""
        if not any(where[:length] in self._faulty for length in range(len(where) + 1)):
            written = next(where[:length] for length in range(len(where), -1, -1) if where[:length] in self)
            self.problems.append(Problem(self._lines[written], where, text))

    def quote(self, where: Where) -> str:
        """A value as it was typed, so that nothing from the environment is shown."""
        typed = self._typed.get(where) or self._typed.get(where[:-1])
        return f"`{typed}`" if typed else "this value"

    def _refuse(self, where: Where, text: str) -> None:
        self.report(where, text)
        self._faulty.add(where)

    def _read(self, node: Node, annotation: Any, where: Where, label: Node) -> object:
        self._lines[where] = _line(label)
        if annotation is JsonValue:
            return self._read_json(node, where)
        slot = Slot.of(annotation)
        if _is_null(node):
            return self._read_nothing(node, slot, where)
        if isinstance(node, MappingNode) and slot.fields:
            return self._read_section(node, slot.fields, where)
        if isinstance(node, MappingNode) and slot.entry is not None:
            pairs = self._pairs(node, where, ignore_case=False)
            return {name: self._read(value, slot.entry, (*where, name), key) for name, (key, value) in pairs.items()}
        if isinstance(node, SequenceNode) and slot.item is not None:
            return [self._read(item, slot.item, (*where, index), item) for index, item in enumerate(node.value)]
        if isinstance(node, ScalarNode) and (slot.takes_text or slot.choices):
            return self._read_text(node, slot, where)
        self._refuse(where, f"found {_KINDS[type(node)]}. Write {slot}")
        return None

    def _read_json(self, node: Node, where: Where) -> object:
        """With no annotation to go by, unquoted text that JSON reads as a number, a truth value or null is one."""
        if isinstance(node, MappingNode):
            return self._read(node, dict[str, JsonValue], where, node)
        if isinstance(node, SequenceNode):
            return self._read(node, list[JsonValue], where, node)
        assert isinstance(node, ScalarNode)
        if _is_null(node):
            return None
        text = self._read_text(node, Slot.of(str), where)
        try:
            return text if node.style else msgspec.json.decode(text.lower(), type=bool | int | float)
        except msgspec.DecodeError:
            return text

    def _read_nothing(self, node: Node, slot: Slot, where: Where) -> object:
        """A list with every item commented out is an empty list, not a return to a default that may allow more."""
        if slot.takes_none and (node.value or slot.takes_mapping):
            return None
        if slot.takes_mapping:
            return {}
        if slot.item is not None and not slot.takes_text and not slot.choices:
            return []
        self._refuse(where, "there is no value. Give one, or remove this setting")
        return None

    def _read_section(self, node: MappingNode, fields: dict[str, Any], where: Where) -> dict[str, object]:
        pairs = self._pairs(node, where, ignore_case=True)
        section = {}
        for name, (key, value) in pairs.items():
            if not where and name.startswith("x-"):  # a place to keep anchors
                continue
            if name not in fields:
                guess = closest(name, fields)
                shown = f" `{key.value}`" if guess or re.fullmatch(r"[a-z_]{1,32}", name) else ""
                self.problems.append(Problem(_line(key), where, f"unknown key{shown}. {suggestion(name, fields)}"))
                if guess is None or guess in pairs:
                    continue
                name = guess  # Read on as if it were spelt right, so that one slip is one problem.
            section[name] = self._read(value, fields[name], (*where, name), key)
        return section

    def _pairs(self, node: MappingNode, where: Where, *, ignore_case: bool) -> _Pairs:
        """A mapping's own keys, over those that it merges in with `<<`."""
        own: _Pairs = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode) or (_is_null(value) and re.search("[:=]", key.value)):
                text = "this is not a `key: value` pair. Put a colon and a space after the key"
            elif (name := key.value.lower() if ignore_case else key.value) in own:
                text = f"`{key.value}` is already set on line {_line(own[name][0])}. Keep one of them"
            else:
                own[name] = key, value
                continue
            self.problems.append(Problem(_line(key), where, text))
        if "<<" not in own:
            return own
        key, merged = own.pop("<<")
        inherited: _Pairs = {}
        for source in merged.value if isinstance(merged, SequenceNode) else [merged]:
            if isinstance(source, MappingNode):
                inherited = self._pairs(source, where, ignore_case=ignore_case) | inherited
            else:
                self.problems.append(Problem(_line(key), where, "`<<` merges only mappings. Write `<<: *anchor`"))
        return inherited | own

    def _read_text(self, node: ScalarNode, slot: Slot, where: Where) -> str:
        text: str = node.value
        # A value that runs over several lines may have swallowed the next setting, and that may be a secret.
        if not slot.is_secret and node.start_mark.line == node.end_mark.line:
            self._typed[where] = re.sub(r":-[^}]*\}", "}", text)
        if slot.is_secret and re.fullmatch(r"(\$|os\.environ/)[A-Z][A-Z0-9_]*", text):
            self._refuse(where, "this would be used as the secret itself. To read the environment, write ${NAME}")
        try:
            text = interpolate(text, self._environ)
        except InterpolationError as error:
            if self._is_used(where):
                self._refuse(where, str(error))
        choice = next((choice for choice in slot.choices if choice.lower() == text.lower()), None)
        if choice is None and not slot.takes_text:
            guess = closest(text, slot.choices)
            advice = f"Did you mean `{guess}`?" if guess else f"Write {slot}"
            self._refuse(where, f"{self.quote(where)} is not a choice here. {advice}")
        return choice or text


def _is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.style is None and node.value in _NULLS


def _line(node: Node) -> int:
    return node.start_mark.line + 1
