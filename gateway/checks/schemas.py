"""Validating against a client's JSON Schema, which may be broken, remote, or built to take for ever."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from typing import Any

import msgspec

MAX_STEPS = 50_000
PATTERN_SECONDS = 0.05

_steps: ContextVar[Iterator[int]] = ContextVar("steps")


def fits(value: Any, schema: Any) -> bool:
    """True as well when the schema cannot be applied: the answer is not to blame for that. Nothing is fetched."""
    if not isinstance(schema, dict) or b'"patternProperties"' in msgspec.json.encode(schema):
        return True  # the library matches those with no time limit
    import jsonschema  # slow to import, and many users never need it
    import referencing

    _steps.set(iter(range(MAX_STEPS)))
    try:
        bounded = _bounded(jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator))
        return bool(bounded(_plain(schema), registry=referencing.Registry()).is_valid(value))
    except Exception:  # noqa: BLE001 - a malformed schema can make the library raise anything
        return True


@cache
def _bounded(base: Any) -> Any:
    """A draft's validator, which raises when its steps run out."""
    import jsonschema

    def counted(keyword: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: (next(_steps.get()), keyword(*arguments))[1]

    def pattern(_: Any, expression: str, instance: Any, __: Any) -> Iterator[jsonschema.ValidationError]:
        if isinstance(instance, str) and not matches(expression, instance):
            yield jsonschema.ValidationError("no match")

    def multiple_of(_: Any, step: float, instance: Any, __: Any) -> Iterator[jsonschema.ValidationError]:
        """As written, in decimal: in binary, 19.99 is no multiple of 0.01."""
        if type(instance) in (int, float) and Fraction(str(instance)) % Fraction(str(step)):
            yield jsonschema.ValidationError("no multiple")

    keywords = {**base.VALIDATORS, "pattern": pattern, "multipleOf": multiple_of}
    keywords = {name: counted(keyword) for name, keyword in keywords.items()}
    return jsonschema.validators.extend(base, keywords)  # type: ignore[no-untyped-call]


def matches(expression: str, text: str) -> bool:
    """Raises TimeoutError, where the standard library's engine would hang."""
    import regex

    return regex.search(expression, text, timeout=PATTERN_SECONDS) is not None


def _plain(schema: Any) -> Any:
    """Without OpenAPI's spellings, which tools made from an API's description have, and without `$schema`."""
    if not isinstance(schema, dict):
        return [_plain(item) for item in schema] if isinstance(schema, list) else schema
    plain = {name: _plain(item) for name, item in schema.items()}
    if isinstance(plain.get("$schema"), str):
        del plain["$schema"]  # at each one, the library would go back to a validator without our limits
    for flag in ("exclusiveMinimum", "exclusiveMaximum"):
        if isinstance(plain.get(flag), bool):
            del plain[flag]  # it would be taken for a bound of 0 or 1
    if plain.get("nullable") is True and isinstance(plain.get("type"), str):
        plain["type"] = [plain["type"], "null"]
    return plain
