"""Which tools a conversation is shown: those for its first question, then each that it uses or finds, in that order."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, dropwhile, takewhile
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_intdigest as digest

from cache.prompt import Prompt, Segment
from cache.recent import Recent
from gateway.deferral.catalog import Catalog, has_many_tools
from gateway.deferral.deferred import MAX_ROUNDS, SPLICERS, Deferral, query_of
from gateway.deferral.own_tools import own_tools
from gateway.deferral.splicer import Search
from gateway.dialects.base import ParsedRequest
from gateway.dialects.responses.items import TOOL_LISTS
from gateway.dialects.tool_names import fitting_name
from gateway.dialects.transcript import Called

T = TypeVar("T")

MAX_CATALOGS, MAX_CATALOG_BYTES = 64, 32 * 2**20
MAX_TURNS = 8192
MAX_SEARCHES_AT_ONCE = 4
_STORED_HISTORY = ("previous_response_id", "conversation")
_TOOLS_IN_HISTORY = [msgspec.json.encode(kind) for kind in TOOL_LISTS]

# One thread, so that an index needs no lock.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="tool-search")


class Selector:
    """All that it remembers can be rebuilt from a conversation, but for tools that were found and never used."""

    def __init__(self) -> None:
        self._catalogs: OrderedDict[int, Catalog] = OrderedDict()
        self._shown_after: Recent[int, tuple[str, ...]] = Recent(MAX_TURNS)

    async def defer(self, parsed: ParsedRequest, key_name: str | None) -> Deferral | None:
        """The first round. None if the request is better left alone."""
        if not (may_defer(parsed) and (catalog := await self._catalog(bytes(parsed.fields["tools"])))):
            return None
        history = parsed.prompt.segments[parsed.prompt.preamble :]
        keys = list(accumulate(history, _extended, initial=hash((key_name, catalog.digest))))
        known, earlier = self._last_turn(history, keys)
        first = earlier or await _off_the_loop(_first_shown, catalog, parsed.prompt)
        used = [name for name in _called_in(history[known:]) if name in catalog.tools]
        forced = catalog.named_by(msgspec.json.decode(parsed.fields.get("tool_choice", b"null")))
        shown = tuple(dict.fromkeys((*first, catalog.search_name, *used, *forced)))
        return Deferral(parsed, catalog, shown, keys[-1], has_grown=shown != earlier and parsed.prompt.is_conversation)

    async def search(self, deferral: Deferral, calls: Sequence[Called]) -> tuple[Deferral, list[Search]]:
        """With the tools that these calls find added."""
        shown, searches = deferral.shown, list[Search]()
        for number, call in enumerate(calls):
            query, is_run = query_of(call), number < MAX_SEARCHES_AT_ONCE
            found = await _off_the_loop(deferral.catalog.search, query, set(shown)) if is_run else []
            shown += tuple(found)
            searches.append(Search(call.id, query, _result(found, may_repeat=deferral.round + 1 < MAX_ROUNDS)))
        return replace(deferral, shown=shown), searches

    def commit(self, deferral: Deferral) -> None:
        """The conversation's next turn starts from these tools."""
        self._shown_after.put(deferral.history_key, deferral.shown)

    def _last_turn(self, history: Sequence[Segment], keys: list[int]) -> tuple[int, tuple[str, ...]]:
        """How much of the history the latest turn that is remembered had, and what it was shown."""
        for length in reversed(range(len(history))):
            if history[length].role == "assistant" and (shown := self._shown_after.get(keys[length])):
                return length, shown
        return 0, ()

    async def _catalog(self, listed: bytes) -> Catalog | None:
        catalogs, key = self._catalogs, digest(listed)
        if key not in catalogs:
            try:
                catalogs.setdefault(key, await _off_the_loop(Catalog, listed))
            except msgspec.DecodeError:
                return None  # the backend will say what is wrong with it
        catalogs.move_to_end(key)
        catalog = catalogs[key]
        while len(catalogs) > MAX_CATALOGS or sum(each.size_bytes for each in catalogs.values()) > MAX_CATALOG_BYTES:
            catalogs.popitem(last=False)
        return catalog if catalog.can_be_deferred else None


def may_defer(parsed: ParsedRequest) -> bool:
    """Several choices could each search for something else. A history that the provider keeps cannot be read."""
    fields = parsed.fields
    if not ("tools" in fields and parsed.dialect.endpoint in SPLICERS and has_many_tools(parsed.prompt)):
        return False
    history = bytes(fields.get("input", b""))
    if any(kind in history for kind in _TOOLS_IN_HISTORY):  # the client loads them by itself
        return False
    return parsed.choices == 1 and all(bytes(fields.get(name, b"null")) == b"null" for name in _STORED_HISTORY)


def _result(found: list[str], may_repeat: bool) -> str:
    loaded = (
        f"These tools can now be called: {', '.join(map(fitting_name, found))}." if found else "No more were found."
    )
    return f"{loaded} {'If none fits, search with other words.' if may_repeat else 'You cannot search again.'}"


def _extended(key: int, segment: Segment) -> int:
    return hash((key, segment.digest))


def _first_shown(catalog: Catalog, prompt: Prompt) -> tuple[str, ...]:
    """Those that every conversation of this agent has come first, so that a cache can share them."""
    instructions = b"\n".join(each.text for each in prompt.segments[: prompt.preamble] if each.role == "system")
    own = own_tools(catalog.deferrable, instructions.decode(errors="replace"))
    return (*catalog.always_shown, *own, *catalog.relevant(_first_question(prompt.segments[prompt.preamble :])))


def _first_question(history: Sequence[Segment]) -> str:
    """Agents put their notes on the project in user messages of their own, before it."""
    from_the_first = dropwhile(lambda each: each.role != "user", history)
    opening = takewhile(lambda each: each.role != "assistant", from_the_first)
    return next((each.text for each in reversed([*opening]) if each.role == "user"), b"").decode(errors="replace")


def _called_in(history: Sequence[Segment]) -> Iterator[str]:
    for line in (line for each in history for line in each.calls.splitlines()):
        if isinstance(call := msgspec.json.decode(line), dict) and isinstance(name := call.get("name"), str):
            yield name


async def _off_the_loop(function: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, function, *arguments)
