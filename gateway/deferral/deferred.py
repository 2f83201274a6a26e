"""A request whose tools are deferred, as it stands in one round."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cache.prompt import BYTES_PER_TOKEN, Prompt
from gateway.deferral.catalog import Catalog
from gateway.deferral.chat import ChatSplicer
from gateway.deferral.messages import MessagesSplicer
from gateway.deferral.responses import ResponsesSplicer
from gateway.deferral.splicer import Splicer
from gateway.dialects.base import ParsedRequest
from gateway.dialects.body import Json, items
from gateway.dialects.responses.items import raw_items
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.transcript import Called, Transcript
from gateway.ledger.record import RoundRecord

MAX_ROUNDS = 4
"""The last of them cannot search."""
SPLICERS: dict[str, type[Splicer]] = {
    "chat/completions": ChatSplicer,
    "messages": MessagesSplicer,
    "responses": ResponsesSplicer,
}
_SEARCH_DESCRIPTION = (
    "Loads more tools. Only a few of the available tools are listed here. If none of them fits the task, call this "
    "before you answer or give up, then call one of the tools that it loads."
)
_SEARCH_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "What the tool should do, or its name."}},
    "required": ["query"],
}


class Deferral(Struct, frozen=True):
    original: ParsedRequest
    """With all of its tools."""
    catalog: Catalog
    shown: tuple[str, ...]
    """Names, in the order that they were added. The search tool is among them, but for the last round."""
    history_key: int
    """Stands for the conversation so far."""
    has_grown: bool = False
    """Stoker has changed the list since the conversation's last prompt."""
    round: int = 1
    exchanges: tuple[Json, ...] = ()
    """The earlier rounds' searches and their results, as items of the history."""
    output_tokens: int = 0
    """What those rounds wrote. It counts against the answer's limit."""

    @property
    def splicer(self) -> type[Splicer]:
        return SPLICERS[self.original.dialect.endpoint]

    def request(self, memo: SegmentMemo) -> ParsedRequest:
        """The client's, with only the tools that are shown."""
        search_tool = self.splicer.tool(self.catalog.search_name, _SEARCH_DESCRIPTION, _SEARCH_PARAMETERS)
        fields = {**self.original.fields, "tools": self.catalog.listing(self.shown, search_tool)}
        return self.original.dialect.parse(msgspec.json.encode(fields), memo)

    def with_exchanges(self, parsed: ParsedRequest, memo: SegmentMemo) -> ParsedRequest:
        dialect, fields = parsed.dialect, parsed.fields
        history = raw_items(fields) if dialect.history == "input" else items(fields, dialect.history)
        return dialect.parse(msgspec.json.encode({**fields, dialect.history: [*history, *self.exchanges]}), memo)

    def set_searches_apart(self, said: Transcript) -> None:
        """So that checks and votes see the answer as the client will."""
        for index in [index for index, call in said.calls.items() if call.name == self.catalog.search_name]:
            said.searches.append(said.calls.pop(index))
        if said.searches and not said.calls and said.finish_reason == "tool_calls":
            said.finish_reason = "stop"

    def wants_another_round(self, said: Transcript) -> bool:
        """A call to one of the client's tools ends the turn, whatever else is searched for beside it."""
        is_over = said.calls or said.has_other_calls or said.finish_reason != "stop"
        return bool(said.searches) and self.round < MAX_ROUNDS and not is_over

    def guessed_at(self, said: Transcript) -> tuple[str, ...]:
        """The client's tools that were called though they were not shown."""
        called = dict.fromkeys(call.name for call in said.calls.values())
        return tuple(name for name in called if name in self.catalog.tools and name not in self.shown)

    def next_round(self, exchange: Sequence[Json] = (), added: Sequence[str] = (), output_tokens: int = 0) -> Deferral:
        number, search_name = self.round + 1, self.catalog.search_name
        shown = tuple(name for name in (*self.shown, *added) if name != search_name or number < MAX_ROUNDS)
        exchanges, written = (*self.exchanges, *exchange), self.output_tokens + output_tokens
        return replace(self, shown=shown, has_grown=True, round=number, exchanges=exchanges, output_tokens=written)

    def record(self, sent: Prompt, said: Transcript) -> RoundRecord:
        saved_tokens = (self.original.prompt.tools_size - sent.tools_size) // BYTES_PER_TOKEN
        shown = len(self.shown) - (self.catalog.search_name in self.shown)
        return RoundRecord(self.round, len(self.catalog.tools), shown, saved_tokens, self.wants_another_round(said))


def query_of(search: Called) -> str:
    """Small models misname the argument, or garble the JSON around it."""
    arguments = "".join(search.arguments)
    with suppress(msgspec.DecodeError, RecursionError):
        return " ".join(map(str, msgspec.json.decode(arguments, type=Json).values()))
    return arguments
