"""A call's arguments as one JSON object, where a server repeats them, quotes them, or puts `{}` beside them."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field

_SEVERAL = re.compile(r"\}\s*\{")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_LONGEST_CHANCE_REPEAT = 256


def repaired(text: str) -> str:
    """What has no single meaning, such as two different objects, stays as it is."""
    bare = text.strip()
    if bare in ("", "null"):
        return "{}"
    if not (bare.startswith('"') or _SEVERAL.search(bare)):
        return text
    values = _values_in(bare)
    if len(values) == 1 and isinstance(inner := values[0][0], str) and is_object(inner):
        return inner
    if len(values) < 2 or not all(isinstance(value, dict) for value, _ in values):
        return text
    meant = [each for each in values if each[0]] or values
    return meant[0][1] if all(value == meant[0][0] for value, _ in meant) else text


def is_object(text: str) -> bool:
    return [type(value) for value, _ in _values_in(text.strip())] == [dict]


def _values_in(text: str) -> list[tuple[object, str]]:
    """Each with its own text. There are none unless all of it is JSON."""
    values, start = [], 0
    try:
        while start < len(text):
            value, end = _DECODER.raw_decode(text, start)
            values.append((value, text[start:end]))
            start = next(_SPACE.finditer(text, end)).end()
    except (ValueError, RecursionError):
        return []
    return values


@dataclass(slots=True)
class StreamedArguments:
    """Fragments go on as they come, until one may not be a continuation. From there they wait for the call's end."""

    sent: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.sent + self.held)

    def is_complete(self) -> bool:
        fragments = self.held or self.sent
        return bool(fragments) and fragments[-1].rstrip().endswith("}") and is_object(self.text)

    def must_hold(self, fragment: str) -> bool:
        if self.held:
            return True
        if not self.sent:
            return fragment.startswith(('"', "null"))
        if not fragment.startswith("{"):
            return False
        return (fragment.startswith(self.sent[0]) and fragment.startswith(self.text)) or self.is_complete()

    def add(self, fragment: str, is_opening: bool = False) -> str:
        """What of it goes on now. `{}` beside the name may only stand in for what follows."""
        if not fragment:
            return ""
        if not (self.must_hold(fragment) or (is_opening and fragment == "{}")):
            self.sent.append(fragment)
            return fragment
        if self.held and len(self.held[-1]) > _LONGEST_CHANCE_REPEAT and fragment.startswith(self.held[-1]):
            self.held.pop()
        self.held.append(fragment)
        return ""

    def release(self, is_last: bool) -> str:
        """The rest, if that makes an object or no more will come. Some servers send all so far in every fragment."""
        if not self.held:
            return ""
        sent, readings = "".join(self.sent), (repaired(self.text), self.held[-1])
        whole = next((each for each in readings if each.startswith(sent) and is_object(each)), None)
        if whole is None and not is_last:
            return ""
        rest = (whole or self.text).removeprefix(sent)
        self.sent, self.held = [sent + rest], []
        return rest
