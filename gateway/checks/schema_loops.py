"""Finding a schema that is defined only by itself, as `{"$ref": "#"}` is. Its meaning is undefined.

Recursion that goes down into the value, as for a tree, ends with the value and is no loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn

from jsonschema_rs import Registry, Resolver

_BASE_URI = "json-schema:///"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ON_THE_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
_ON_ITS_PARTS = {
    "properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames",
    "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains",
}  # fmt: skip
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies"}

_Reference = tuple[str, str]
"""The URI that it is relative to, and its text."""


def has_loop(schema: Any) -> bool:
    """Whether references lead back to themselves on the same value."""
    registry = Registry([(_BASE_URI, schema)], retriever=_fetch_nothing)
    on_same_value: dict[_Reference, list[_Reference]] = {}
    waiting = [(_BASE_URI, "#")]
    while waiting:
        if (reference := waiting.pop()) not in on_same_value:
            target = registry.resolver(reference[0]).lookup(reference[1])
            found = list(_references_in(target.contents, target.resolver, is_same_value=True))
            on_same_value[reference] = [each for each, is_same_value in found if is_same_value]
            waiting += [each for each, _ in found]
    try:
        TopologicalSorter(on_same_value).prepare()
    except CycleError:
        return True
    return False


def _references_in(schema: Any, resolver: Resolver, is_same_value: bool) -> Iterator[tuple[_Reference, bool]]:
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if keyword in _REFERENCES and isinstance(value, str):
            yield (resolver.base_uri, value), is_same_value
        elif keyword in _ON_THE_VALUE or keyword in _ON_ITS_PARTS:
            for part in _subschemas(keyword, value):
                scope = resolver.lookup(part["$id"]).resolver if isinstance(part.get("$id"), str) else resolver
                yield from _references_in(part, scope, is_same_value and keyword in _ON_THE_VALUE)


def _subschemas(keyword: str, value: Any) -> list[dict[str, Any]]:
    if keyword in _BY_NAME and isinstance(value, dict):
        value = list(value.values())
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _fetch_nothing(uri: str) -> NoReturn:
    raise ValueError("remote references are never fetched")
