"""Where an answer goes. `gateway/web/client.py` is the one that speaks HTTP."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from gateway.dialects.reader import Reader
from gateway.failures import Failure
from gateway.ledger.record import AttemptRecord, Record


class Sink(Protocol):
    """What the executor needs, to pass on a stream as it comes."""

    @property
    def has_content(self) -> bool:
        """Part of an answer has gone out, so no other backend can take over."""

    def expect(self, attempt: AttemptRecord) -> None:
        """An attempt is being sent. Its record says how the request was changed for it."""

    def note_headers(self, backend: str, headers: Mapping[str, str]) -> None:
        """That attempt's backend has begun to answer, or to refuse, with these."""

    async def write(self, events: bytes, reader: Reader, backend: str) -> None: ...


class Client(Sink, Protocol):
    """What the pipeline needs besides."""

    @property
    def has_left(self) -> bool: ...

    async def body(self) -> bytes: ...

    def watch(self, record: Record, stream: bool) -> None:
        """Until `unwatch`: cancel the calling task if the client goes, and keep a stream's connection alive."""

    def unwatch(self) -> None: ...

    async def finish(self, record: Record, unsent: bytes) -> None:
        """Send a plain answer, or the rest of a stream."""

    async def refuse(self, record: Record, failure: Failure) -> None: ...
