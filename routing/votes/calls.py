"""The vote of tool calls: their names and arguments, in any order."""

import json
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from routing.votes.fields import data
from routing.votes.qualified import qualified


@dataclass(frozen=True, slots=True, eq=False)
class NoCall:
    """Tools were offered and none was called. Such answers agree, unless each gives another number or word."""

    said: Hashable | None
    is_expected: bool = False
    """A right answer must say this too."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NoCall):
            return False
        must_match = self.is_expected or other.is_expected or (self._is_terse and other._is_terse)
        return not must_match or self.said == other.said

    @property
    def _is_terse(self) -> bool:
        bare = qualified(self.said).value
        return isinstance(bare, Fraction) or (isinstance(bare, str) and bare.isalnum())


def calls_vote(calls: Sequence[Mapping[str, Any]], tools: Sequence[Mapping[str, Any]]) -> Hashable | None:
    """None if a call cannot be run: its tool was not offered, or its arguments are no object or lack a required one."""
    offered = {function.get("name"): function.get("parameters") for function in map(_function, tools)}
    made: Counter[Hashable] = Counter()
    for function in map(_function, calls):
        name, arguments = function.get("name"), _arguments(function.get("arguments"))
        if not isinstance(name, str) or arguments is None or (offered and name not in offered):
            return None
        schema = offered.get(name)
        required = schema.get("required") if isinstance(schema, Mapping) else None
        if isinstance(required, list) and any(str(key) not in arguments for key in required):
            return None
        made[name, data(arguments, schema)] += 1
    return "calls", frozenset(made.items())


def _function(item: Mapping[str, Any]) -> Mapping[str, Any]:
    function = item.get("function")
    return function if isinstance(function, Mapping) else item


def _arguments(given: object) -> Mapping[str, Any] | None:
    if isinstance(given, str | bytes | None):
        try:
            given = json.loads(given or "{}", strict=False)
        except (ValueError, RecursionError):
            return None
    return given if isinstance(given, Mapping) else None
