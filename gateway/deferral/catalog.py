"""A client's list of tools: which may be deferred, and the list that shows only some."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from cache.prompt import BYTES_PER_TOKEN, Prompt
from gateway.dialects.body import Json, edited
from gateway.dialects.responses.tools import function_name

if TYPE_CHECKING:
    from gateway.deferral.search import ToolIndex

MIN_TOOLS = 20
MIN_TOOL_TOKENS = 2000
"""Below either, a search would cost more than deferring saves. A coding agent's own tools are fewer."""
SEARCH_NAME = "search_tools"


class _Definition(Struct):
    """A tool in any dialect's form."""

    type: str | None = None
    name: str = ""
    function: _Definition | None = None
    custom: _Definition | None = None
    tools: list[Raw] = []
    defer_loading: bool | None = None
    cache_control: Any = None


class Tool(Struct, frozen=True):
    name: str
    """As a history has it: with its namespace."""
    own_name: str
    json: bytes
    is_deferrable: bool
    """A plain function. Any other is hosted, or cannot be called rightly without its definition."""
    namespace: str | None = None


_LIST = msgspec.json.Decoder(list[Raw])
_DEFINITION = msgspec.json.Decoder(_Definition)


def has_many_tools(prompt: Prompt) -> bool:
    if prompt.tools_size < MIN_TOOL_TOKENS * BYTES_PER_TOKEN:
        return False
    return prompt.segments[0].text.count(b"\n") + 1 >= MIN_TOOLS


class Catalog:
    def __init__(self, listed: bytes) -> None:
        """Raises `msgspec.DecodeError` for a list that is too odd to read."""
        self.size_bytes = len(listed)
        self._client_defers = False
        self._cache_control: Any = None
        self._namespaces: dict[str, bytes] = {}
        tools = list(self._read(_LIST.decode(listed)))
        self.tools = {tool.name: tool for tool in tools}
        self.digest = hash(frozenset(self.tools))
        self.always_shown = [tool.name for tool in tools if not tool.is_deferrable]
        self.deferrable = [tool for tool in tools if tool.is_deferrable]
        self._has_repeats = len(self.tools) < len(tools)
        taken = {*self.tools, *(tool.own_name for tool in tools)}
        names = (f"{SEARCH_NAME}_{number}" if number > 1 else SEARCH_NAME for number in count(1))
        self.search_name = next(name for name in names if name not in taken)

    @property
    def can_be_deferred(self) -> bool:
        """Two tools of one name are the backend's to refuse."""
        return len(self.deferrable) >= MIN_TOOLS and not (self._client_defers or self._has_repeats)

    def relevant(self, question: str) -> list[str]:
        """This and `search` are slow the first time."""
        return [self.deferrable[position].name for position in self._index.relevant(question)]

    def search(self, query: str, shown: Collection[str]) -> list[str]:
        positions = {position for position, tool in enumerate(self.deferrable) if tool.name in shown}
        return [self.deferrable[position].name for position in self._index.search(query, positions)]

    def named_by(self, choice: object) -> list[str]:
        """The tools that a `tool_choice` forces or allows."""
        if not (names := set(_names_in(choice))):
            return []
        return [tool.name for tool in self.tools.values() if tool.own_name in names or tool.namespace in names]

    def listing(self, names: Iterable[str], search_tool: Json) -> list[Raw]:
        """Those tools, in that order. A namespace stands where its first is, and a cache breakpoint at the end."""
        groups: dict[tuple[bool, str], list[Raw]] = {}
        for name in names:
            tool = self.tools.get(name) or Tool(name, name, msgspec.json.encode(search_tool), is_deferrable=False)
            groups.setdefault((tool.namespace is not None, tool.namespace or name), []).append(Raw(tool.json))
        listed = [
            Raw(edited(self._namespaces[name], tools=members)) if is_namespace else members[0]
            for (is_namespace, name), members in groups.items()
        ]
        if self._cache_control and listed:
            listed[-1] = Raw(edited(bytes(listed[-1]), cache_control=self._cache_control))
        return listed

    @cached_property
    def _index(self) -> ToolIndex:
        from gateway.deferral.search import ToolIndex

        return ToolIndex([_with_namespace(tool) for tool in self.deferrable])

    def _read(self, listed: list[Raw], namespace: str | None = None) -> Iterator[Tool]:
        for raw in listed:
            given, json = _DEFINITION.decode(raw), bytes(raw)
            named, kind = given.function or given.custom or given, given.type or ""
            is_clients_search = kind.startswith("tool_search") or named.name == "ToolSearch"
            self._client_defers |= bool(is_clients_search or given.defer_loading or named.defer_loading)
            if given.cache_control:
                self._cache_control, json = given.cache_control, edited(json, cache_control=None)
            if kind == "namespace" and namespace is None and given.name:
                self._namespaces[given.name] = edited(json, tools=[])
                yield from self._read(given.tools, given.name)
            else:
                # Anthropic's `custom` is a function with a schema. OpenAI's takes free text.
                is_function = kind in ("", "function") or (kind == "custom" and b'"input_schema"' in json)
                name = function_name(namespace, named.name or f"{kind} {hash(json)}")
                yield Tool(name, named.name, json, is_function and bool(named.name), namespace)


def _names_in(choice: object) -> Iterator[str]:
    if isinstance(choice, list):
        for each in choice:
            yield from _names_in(each)
    elif isinstance(choice, dict):
        if isinstance(name := choice.get("name"), str):
            yield name
        yield from _names_in([choice[key] for key in ("function", "allowed_tools", "tools") if key in choice])


def _with_namespace(tool: Tool) -> bytes:
    return edited(tool.json, name=f"{tool.namespace}__{tool.own_name}") if tool.namespace else tool.json
