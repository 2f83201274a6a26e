"""Validating JSON against a client's schema, which may be broken, remote, or endless. This runs in a worker."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

import msgspec

Fit = Literal["fits", "malformed", "breaks", "unknown"]
"""`malformed`: it is not JSON of the type asked for. `unknown`: the schema cannot be applied."""

_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_VALUES = ("const", "enum")
_ANNOTATIONS = ("title", "description", "examples", "format", "deprecated")


def fit_of(documents: Sequence[tuple[str, bytes]], json_type: Any = Any) -> Fit:
    """Of all of an answer's texts, each with its schema. A fault in one outranks doubt about another."""
    validator_for = cache(_validator_for)
    fit: Fit = "fits"
    for text, schema in documents:
        try:
            value = msgspec.json.decode(text, type=json_type)
        except (msgspec.DecodeError, RecursionError):
            return "malformed"
        try:
            if not validator_for(schema)(value):
                return "breaks"
        except (ValueError, RecursionError):
            fit = "unknown"
    return fit


def _validator_for(schema: bytes) -> Callable[[Any], bool]:
    import jsonschema_rs  # the gateway's own process never needs it

    from gateway.checks.schema_loops import has_loop

    plain = _plain(msgspec.json.decode(schema, type=dict[str, Any] | bool))
    validator = jsonschema_rs.validator_for(
        plain,
        offline=True,
        validate_formats=False,
        keywords={"pattern": _Pattern},
        # At its own limit, the library would take a name as not matching `patternProperties`.
        pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=sys.maxsize),
    )
    try:
        is_loop = has_loop(plain)
    except jsonschema_rs.ReferencingError:  # the validator has no use for that reference, or it would have refused it
        is_loop = False
    if is_loop:  # the library would take it as met
        raise ValueError("the schema is defined by itself")
    return validator.is_valid


class _Pattern:
    """As Python reads it. The library's own would reject "Zoë" for `^\\w+$`, which tools made with pydantic accept."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        import regex  # few schemas need it

        self._pattern = regex.compile(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._pattern.search(instance):
            raise ValueError("no match")


def _plain(schema: Any) -> Any:
    """Without OpenAPI's spellings, which tools made from an API's description have, or notes that may be ill-typed."""
    if not isinstance(schema, dict):
        return [_plain(item) for item in schema] if isinstance(schema, list) else schema
    plain: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            plain[keyword] = {name: _plain(each) for name, each in value.items()}
        elif not _is_ignored(keyword, value):
            plain[keyword] = value if keyword in _VALUES else _plain(value)
    if plain.get("nullable") is True and isinstance(plain.get("type"), str) and plain["type"] != "null":
        plain["type"] = [plain["type"], "null"]
    return plain


def _is_ignored(keyword: str, value: Any) -> bool:
    if keyword in ("exclusiveMinimum", "exclusiveMaximum", "required"):
        return isinstance(value, bool)
    if keyword == "$schema":
        return "json-schema.org/draft" not in str(value)  # any other would have to be fetched
    return keyword in _ANNOTATIONS and not isinstance(value, dict)
