"""Server-sent events, in and out."""

from __future__ import annotations

import msgspec

from backends.interface import BackendError

MAX_EVENT_BYTES = 32 * 2**20
_CR, _LF = b"\r\n"
"""As numbers, which `in` finds several times as fast: it tries bytes as a number first, and that raises."""


class EventSplitter:
    """Cuts a byte stream into events, wherever the network happened to break it."""

    __slots__ = ("_after_cr", "rest")

    def __init__(self) -> None:
        self.rest = bytearray()
        """The start of an event that has yet to end."""
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes, with plain newlines and without their closing blank line."""
        if self._after_cr or _CR in chunk:
            chunk = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if rest := self.rest:
            rest += chunk
            if rest.find(b"\n\n", -len(chunk) - 1) < 0:
                if len(rest) > MAX_EVENT_BYTES:
                    raise BackendError("it sent an event of over 32 MiB")
                return []
            chunk = bytes(rest)
            rest.clear()
        events = chunk.split(b"\n\n")
        rest += events.pop()
        return events

    def finish(self) -> bytes:
        """What is left at the end: an event without its blank line, or a body that never was a stream."""
        return bytes(self.rest)


def data_of(event: bytes) -> bytes:
    """An event's data. Comments and other fields have none, and are never passed on: some crash the SDKs."""
    if event.startswith(b"data: ") and _LF not in event:
        return event[6:]
    return b"\n".join(line[5:].strip() for line in event.split(b"\n") if line.startswith(b"data:"))


def frame(data: bytes, name: str | None = None) -> bytes:
    body = b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"
    return body if name is None else b"event: " + name.encode() + b"\n" + body


def event(value: object, name: str | None = None) -> bytes:
    return frame(msgspec.json.encode(value), name)
