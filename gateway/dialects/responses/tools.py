"""Responses tools as chat's functions, and the way back."""

from __future__ import annotations

from collections.abc import Iterable

import msgspec
from msgspec import Raw, Struct

from gateway.dialects.body import Json
from gateway.dialects.tool_names import fitting_name
from gateway.failures import Failure

MAX_REPEATED_CHARS = 4_000_000
"""Chat has no namespaces, so each tool in one repeats its name and description."""
_CALLABLE = ("function", "custom")
_NO_PARAMETERS = {"type": "object", "properties": {}}
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class _Format(Struct):
    syntax: str | None = None
    definition: str | None = None


class _Tool(Struct):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: _Format | None = None
    tools: list[Json] = []


class _Input(Struct):
    input: str


class ResponsesToolChoice(Struct):
    type: str
    name: str = ""
    namespace: str | None = None
    mode: str = "auto"
    tools: list[ResponsesToolChoice] = []

    @property
    def is_hosted(self) -> bool:
        """It leaves the model nothing but a provider's own tools."""
        if self.type == "allowed_tools":
            return bool(self.tools) and all(tool.is_hosted for tool in self.tools)
        return self.type not in (*_CALLABLE, "namespace")


class ToolOrigin(Struct, frozen=True):
    """What the client calls a tool."""

    name: str
    namespace: str | None = None
    is_custom: bool = False


class Toolbox:
    """A request's tools, from wherever it lists them."""

    def __init__(self, tools: Iterable[Json] = ()) -> None:
        self.functions: dict[str, Raw] = {}
        self.hosted: list[str] = []
        self._origins: dict[str, ToolOrigin] = {}
        self._repeated_chars = 0
        for tool in tools:
            self._add(tool)

    def origin(self, function_name: str) -> ToolOrigin:
        return self._origins.get(function_name) or ToolOrigin(function_name)

    def chat_fields(self, choice: str | ResponsesToolChoice | None) -> Json:
        """Chat's `tools` and `tool_choice`. Engines know no list of allowed tools, so the others are not offered."""
        names = list(self.functions)
        chosen: str | Json | None
        if not isinstance(choice, ResponsesToolChoice):
            chosen = choice
        elif choice.type == "allowed_tools":
            allowed = {name for tool in choice.tools if not tool.is_hosted for name in self._meant_by(tool)}
            names, chosen = [name for name in names if name in allowed], choice.mode
        else:
            chosen = {"type": "function", "function": {"name": self._meant_by(choice)[0]}}
        tools = [{"type": "function", "function": self.functions[name]} for name in names]
        return {"tools": tools, "tool_choice": chosen} if tools else {}

    def _meant_by(self, choice: ResponsesToolChoice) -> list[str]:
        origins = self._origins.items()
        if choice.type == "namespace":
            names = [name for name, origin in origins if origin.namespace == choice.name]
        elif (exact := function_name(choice.namespace, choice.name)) in self._origins:
            names = [exact]
        else:
            names = [name for name, origin in origins if origin.name == choice.name]
        if not names:
            raise Failure("invalid_request", f"`tool_choice` names {choice.name[:64]!r}, which is not among the tools.")
        return names

    def _add(self, given: Json, namespace: _Tool | None = None) -> None:
        kind = msgspec.convert(given.get("type"), str)
        if kind == "namespace":
            group = msgspec.convert(given, _Tool)
            self._repeated_chars += len(group.tools) * (len(group.name) + len(group.description or ""))
            if self._repeated_chars > MAX_REPEATED_CHARS:
                limit = f"{MAX_REPEATED_CHARS:,} characters"
                raise Failure("too_large", f"Namespaces' descriptions, repeated for each tool, are over {limit}.")
            for member in group.tools:
                self._add(member, group)
        elif kind in _CALLABLE:
            tool = msgspec.convert(given, _Tool)
            origin = ToolOrigin(tool.name, namespace.name if namespace else None, kind == "custom")
            name = function_name(origin.namespace, origin.name)
            if self._origins.setdefault(name, origin) != origin:
                raise Failure("invalid_request", f"Two different tools come to the name {name[:64]!r}: rename one.")
            self.functions[name] = Raw(
                msgspec.json.encode({"name": name, **_definition(tool, origin.is_custom, namespace)})
            )
        else:
            self.hosted.append(kind)


def function_name(namespace: str | None, name: str) -> str:
    """One name that every provider takes. `functions` is where OpenAI puts the tools that have no namespace."""
    if namespace in (None, "", "functions"):
        return name
    return fitting_name(f"{namespace}__{name}")


def custom_arguments(text: str) -> str:
    return msgspec.json.encode(_Input(text)).decode()


def custom_input(arguments: str) -> str:
    """If the model did not wrap its text as it was asked to, the tool gets what it wrote, and can object."""
    try:
        return msgspec.json.decode(arguments, type=_Input).input
    except (msgspec.DecodeError, RecursionError):
        return arguments


def _definition(tool: _Tool, is_custom: bool, namespace: _Tool | None) -> Json:
    notes = [namespace.description if namespace else None, tool.description]
    if is_custom:
        notes.append("Put the tool's whole raw text in the `input` argument.")
        if tool.format and tool.format.definition:
            notes.append(f"That text must follow this {tool.format.syntax} grammar:\n{tool.format.definition}")
    parameters = _ONE_STRING if is_custom else tool.parameters or _NO_PARAMETERS
    strict = {"strict": True} if tool.strict else {}
    return {"description": "\n\n".join(filter(None, notes)), "parameters": parameters, **strict}
