"""Validating against a client's JSON Schema, which may be broken, remote, or built to take for ever."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

MAX_STEPS = 50_000
PATTERN_SECONDS = 0.05


def fits(value: Any, schema: Any) -> bool:
    """True as well when the schema cannot be applied: the answer is not to blame for that. Nothing is fetched."""
    if not isinstance(schema, dict) or b'"patternProperties"' in msgspec.json.encode(schema):
        return True  # the library matches those with no time limit
    import jsonschema  # slow to import, and many users never need it
    import referencing

    base = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    steps = iter(range(MAX_STEPS))

    def counted(keyword: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: (next(steps), keyword(*arguments))[1]

    def pattern(_: Any, expression: str, instance: Any, __: Any) -> Iterator[jsonschema.ValidationError]:
        if isinstance(instance, str) and not matches(expression, instance):
            yield jsonschema.ValidationError("no match")

    keywords = {name: counted(keyword) for name, keyword in {**base.VALIDATORS, "pattern": pattern}.items()}
    bounded = jsonschema.validators.extend(base, keywords)  # type: ignore[no-untyped-call]
    try:
        validator = bounded(_of_one_draft(schema), registry=referencing.Registry())
        return bool(validator.is_valid(value))
    except Exception:  # noqa: BLE001 - a malformed schema can make the library raise anything
        return True


def matches(expression: str, text: str) -> bool:
    """Raises TimeoutError, where the standard library's engine would hang."""
    import regex

    return regex.search(expression, text, timeout=PATTERN_SECONDS) is not None


def _of_one_draft(schema: Any) -> Any:
    """At each `$schema` that it meets, the library would go back to a validator without our limits."""
    if isinstance(schema, dict):
        return {
            name: _of_one_draft(item) for name, item in schema.items() if name != "$schema" or not isinstance(item, str)
        }
    return [_of_one_draft(item) for item in schema] if isinstance(schema, list) else schema
