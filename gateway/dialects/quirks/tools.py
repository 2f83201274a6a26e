"""Edits to a request's tools, their schemas, and the choice among them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gateway.dialects.body import Json
from gateway.dialects.quirks.draft import Draft, decoded

_ONE_SCHEMA = ("items", "additionalProperties", "not", "anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMAS_BY_NAME = ("properties", "$defs", "definitions")
_OPENAPI_KEYWORDS = frozenset({
    "type", "description", "nullable", "enum", "items", "properties", "required", "anyOf", "minItems", "maxItems",
    "minimum", "maximum", "minLength", "maxLength", "pattern",
})  # fmt: skip
_HARD_FOR_GRAMMARS = ("pattern", "format", "minLength", "maxLength", "maxItems", "propertyNames", "uniqueItems")
_ANNOTATIONS = ("$schema", "$id", "$comment", "title", "$defs", "definitions")
MOST_INLINED_REFERENCES = 256
"""For each tool. References can be recursive, or double the schema at each step."""


def drop_empty_tools(draft: Draft) -> None:
    if not draft.items("tools"):
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            draft.body.pop(name, None)


def offer_only_the_named_tool(draft: Draft) -> None:
    """To require a call where there is one tool is to name that tool."""
    name = _function(draft.object("tool_choice")).get("name")
    if name and (named := [tool for tool in draft.items("tools") if _function(decoded(tool)).get("name") == name]):
        draft.body |= {"tools": named, "tool_choice": "required"}


def name_the_only_tool(draft: Draft) -> None:
    if draft.get("tool_choice") == "required" and len(offered := draft.items("tools")) == 1:
        name = _function(decoded(offered[0])).get("name")
        draft.body["tool_choice"] = {"type": "function", "function": {"name": name}}


def stop_forcing_a_call(draft: Draft) -> None:
    choice = draft.get("tool_choice")
    if (choice.get("type") if isinstance(choice, dict) else choice) in ("required", "any", "tool", "function"):
        serial = {name: value for name, value in draft.object("tool_choice").items() if name.startswith("disable_")}
        draft.body["tool_choice"] = {"type": "auto", **serial} if draft.endpoint == "messages" else "auto"
        draft.left_out.append("tool_choice")


def choose_by_offering(draft: Draft) -> None:
    """For a server that takes no `tool_choice`."""
    offer_only_the_named_tool(draft)
    if draft.get("tool_choice") == "none":
        del draft.body["tool_choice"]
        draft.body.pop("tools", None)
    draft.drop("tool_choice")


def drop_strict(draft: Draft) -> None:
    def edit(tool: Json) -> Json:
        draft.left_out += ["tools.strict"] * bool(_function(tool).pop("strict", None))
        return tool

    draft.edit_items("tools", rb'"strict"', edit)


def complete_parameters(draft: Draft) -> None:
    _edit_parameters(draft, lambda schema: schema | {"type": "object", "properties": schema.get("properties") or {}})


def complete_arrays(draft: Draft) -> None:
    def complete(schema: Json) -> Json:
        kinds = schema.get("type")
        return {"items": {}} | schema if "array" in (kinds if isinstance(kinds, list) else [kinds]) else schema

    _edit_parameters(draft, lambda schema: throughout(schema, complete))


def simplify_for_grammars(draft: Draft) -> None:
    def simple(schema: Json) -> Json:
        draft.left_out += [f"tools.{name}" for name in _HARD_FOR_GRAMMARS if schema.pop(name, None) is not None]
        return schema

    _edit_parameters(draft, lambda schema: throughout(schema, simple))


def use_openapi_schemas(draft: Draft) -> None:
    _edit_parameters(draft, lambda schema: _as_openapi(schema, draft.left_out))


def _as_openapi(root: Json, left_out: list[str]) -> Json:
    allowance = iter(range(MOST_INLINED_REFERENCES))

    def plain(schema: Json, open_references: tuple[str, ...] = ()) -> Json:
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in open_references and next(allowance, None) is not None:
            beside = {name: value for name, value in schema.items() if name != "$ref"}
            return plain(_referred(root, reference) | beside, (*open_references, reference))
        schema = _in_openapis_words(schema)
        left_out.extend(
            f"tools.{name}" for name in schema if name not in _OPENAPI_KEYWORDS and name not in _ANNOTATIONS
        )
        kept = {name: value for name, value in schema.items() if name in _OPENAPI_KEYWORDS}
        return _with_inner(kept, lambda inner: plain(inner, open_references))

    return plain(root)


def _in_openapis_words(given: Json) -> Json:
    schema = {"anyOf" if name == "oneOf" else name: value for name, value in given.items()}
    if isinstance(schema.get("const"), str):
        schema |= {"type": "string", "enum": [schema.pop("const")]}
    if isinstance(types := schema.get("type"), list):
        others = [each for each in schema.pop("type") if each != "null"]
        schema |= {"type": others[0]} if len(others) == 1 else {"anyOf": [{"type": each} for each in others]}
        schema |= {"nullable": True} if "null" in types else {}
    if schema.get("type") == "array":
        schema.setdefault("items", {})
    return schema


def _referred(root: Json, reference: str) -> Json:
    found: Any = root
    for step in reference.split("/")[1:]:
        found = found.get(step) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def throughout(schema: Json, edit: Callable[[Json], Json]) -> Json:
    return _with_inner(edit(schema), lambda inner: throughout(inner, edit))


def _with_inner(schema: Json, edit: Callable[[Json], Json]) -> Json:
    """Only where a schema stands: a property that is called `pattern` is not the keyword."""

    def each(value: Any) -> Any:
        return [*map(each, value)] if isinstance(value, list) else edit(value) if isinstance(value, dict) else value

    edited = {name: each(schema[name]) for name in _ONE_SCHEMA if name in schema}
    for name in _SCHEMAS_BY_NAME:
        if isinstance(schema.get(name), dict):
            edited[name] = {key: each(value) for key, value in schema[name].items()}
    return schema | edited


def _edit_parameters(draft: Draft, edit: Callable[[Json], Json]) -> None:
    def edit_tool(tool: Json) -> Json:
        if (function := _function(tool)) and isinstance(schema := function.get("parameters") or {}, dict):
            function["parameters"] = edit(schema)
        return tool

    draft.edit_items("tools", rb'"function"', edit_tool)


def _function(holder: object) -> Json:
    function = holder.get("function") if isinstance(holder, dict) else None
    return function if isinstance(function, dict) else {}
