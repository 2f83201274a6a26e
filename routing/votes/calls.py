"""The vote of tool calls: their names and arguments, in any order."""

import json
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from routing.votes.fields import data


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
