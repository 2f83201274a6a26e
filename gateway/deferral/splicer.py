"""Making one answer of several rounds, without the searches. A subclass knows one dialect's forms."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import msgspec
from msgspec import Raw, Struct

from backends.http import sse
from gateway.deferral.catalog import Catalog
from gateway.dialects.body import Json
from gateway.dialects.reader import Reader
from gateway.failures import Failure


@contextmanager
def _in_its_apis_form() -> Iterator[None]:
    """A native answer was checked only as far as relaying it needs. Splicing reads more of it."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        raise Failure("upstream_error", "its answer is not in the form that its API has") from error


class Search(Struct, frozen=True):
    call_id: str
    query: str
    result: str

    @property
    def arguments(self) -> str:
        """Well formed, whatever the model wrote: servers refuse a history with broken JSON."""
        return msgspec.json.encode({"query": self.query}).decode()


class Splicer(Reader):
    """Reads one attempt's answer, which is in the client's dialect already, and gives what the client may see of it.

    A stream's opening waits for its first content, so a round that only searches sends nothing. Its ending waits for
    `close`, which only the last round gets.
    """

    def __init__(self, catalog: Catalog, tools: Raw, earlier: Self | None, earlier_output_tokens: int) -> None:
        """`earlier` is the latest round of which something has gone out."""
        super().__init__()
        self.is_shown = False
        """Some of this round has gone out."""
        self._catalog, self._tools = catalog, tools
        self._earlier, self._earlier_output_tokens = earlier, earlier_output_tokens
        self._opening: list[Json] = []
        self._closing: list[Json] = []
        if earlier:
            self.answer_id, self.sequence_number = earlier.answer_id, earlier.sequence_number
        self._begin()

    @staticmethod
    @abstractmethod
    def tool(name: str, description: str, parameters: Json) -> Json: ...

    @_in_its_apis_form()
    def exchange(self, searches: Sequence[Search]) -> list[Json]:
        """This round and its results, as a client would put them in the history. It has only text that has gone out."""
        return self._exchange(searches)

    @_in_its_apis_form()
    def splice(self, events: bytes) -> bytes:
        shown = self.feed(events)
        if self.failure:
            raise self.failure
        return shown

    @_in_its_apis_form()
    def close(self) -> bytes:
        return self._framed(self._ended())

    def _event(self, data: bytes) -> bytes:
        events = [] if data == b"[DONE]" else self._content(msgspec.json.decode(data, type=Json))
        return self._framed(events) if events else b""

    @_in_its_apis_form()
    def _whole(self, body: bytes) -> bytes:
        return msgspec.json.encode(self._answer(msgspec.json.decode(body, type=Json)))

    def _framed(self, events: Iterable[Json]) -> bytes:
        opening = [] if self.began or self._earlier else self._opening
        self.began = True
        return b"".join(map(self._frame, (*opening, *events)))

    def _frame(self, event: Json) -> bytes:
        return sse.event(event, event["type"])

    def _with_all_output(self, usage: Json | None, *counts: str) -> Json | None:
        """The prompt's count stays the last round's, since agents compact their history by it."""
        return usage and usage | {name: usage[name] + self._earlier_output_tokens for name in counts if usage.get(name)}

    @abstractmethod
    def _begin(self) -> None:
        """Set up what the subclass keeps."""

    @abstractmethod
    def _content(self, event: Json) -> list[Json]:
        """What may go out now. It keeps back the opening and the closing."""

    @abstractmethod
    def _exchange(self, searches: Sequence[Search]) -> list[Json]: ...

    @abstractmethod
    def _ended(self) -> list[Json]: ...

    @abstractmethod
    def _answer(self, whole: Json) -> Json:
        """The same for an answer that is not streamed."""
