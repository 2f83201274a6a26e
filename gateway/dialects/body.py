"""Request bodies as JSON: read no deeper than needed, within the limits, and written back as they came."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from gateway.failures import Failure

MAX_BODY_BYTES = 32 * 2**20
MAX_MESSAGES = 20_000
MAX_DEPTH = 200
MAX_VALUES = 500_000
MAX_TOOLS = 4096
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

T = TypeVar("T")
Json = dict[str, Any]
Fields = Mapping[str, Raw]
"""A JSON object whose values are still the client's own bytes."""

_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ITEMS = msgspec.json.Decoder(list[Raw])
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_OPENINGS = bytes(set(range(256)) - set(b'[{,"'))
_STRETCH_BYTES = 2**15
_TOO_DEEP = f"The body is nested more than {MAX_DEPTH} deep."


class reading:  # a class, since a generator would cost every request several times as much
    """Turns what is wrong with the client's JSON into a refusal that says where."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error and isinstance(error, UNREADABLE):
            raise refusal_of(error, self._where) from None


def refusal_of(error: Exception, where: str) -> Failure:
    return Failure("invalid_request", _TOO_DEEP if isinstance(error, RecursionError) else f"Invalid {where}: {error}")


def split(body: bytes, history: str) -> dict[str, Raw]:
    """A body's fields. A history and its tools are checked for depth later, and only when they are first seen."""
    check_width(body)
    with reading("request body"):
        fields = _FIELDS.decode(body)
    for name, value in fields.items():
        if len(value) > MAX_DEPTH and not (history and name in (history, "tools")):
            check_depth(bytes(value), MAX_DEPTH - 1)
    return fields


def options(fields: Fields, decoder: msgspec.json.Decoder[T]) -> T:
    """The few small fields that a struct names, checked against its types."""
    names = decoder.type.__struct_fields__  # type: ignore[attr-defined]
    with reading("request body"):
        return decoder.decode(msgspec.json.encode({name: fields[name] for name in names if name in fields}))


def items(fields: Fields, name: str, skipped: int = 0) -> list[Raw]:
    """`skipped` is how many more the list has, before these."""
    if name not in fields:
        raise Failure("invalid_request", f"`{name}` is required.")
    with reading(f"`{name}`"):
        found = _ITEMS.decode(fields[name])
    if not found:
        raise Failure("invalid_request", f"`{name}` is empty.")
    if (count := skipped + len(found)) > MAX_MESSAGES:
        raise Failure("invalid_request", f"`{name}` has {count:,} items; the limit is {MAX_MESSAGES:,}.")
    return found


def check_spelt_out(name: str, text_bytes: int) -> None:
    """A namespace's description is repeated for each of its tools, so a small body can hold much text."""
    if text_bytes > 2 * MAX_BODY_BYTES:
        raise Failure("too_large", f"`{name}` comes to over {MAX_BODY_BYTES >> 19} MiB, spelt out.")


def check_width(body: bytes) -> None:
    if is_too_wide(body):
        with reading("request body"):
            msgspec.json.decode(body, type=Raw)  # builds nothing; depth or bad syntax would be the truer cause
        raise Failure("invalid_request", f"The body has more than {MAX_VALUES:,} JSON values.")


def is_too_wide(document: bytes) -> bool:
    """Count values by the commas and brackets outside strings. Built, tiny ones take fifty times their size."""
    if len(document) <= 2 * MAX_VALUES or _count(document, b"[{,") <= MAX_VALUES:
        return False
    marks = _unescaped(document).translate(None, _NOT_OPENINGS)
    if marks.count(b'"') > 4 * MAX_VALUES:  # more strings than a key and a text for each
        return True
    return sum(map(len, marks.replace(b'""', b"").split(b'"')[::2])) > MAX_VALUES


def _count(document: bytes, marks: bytes) -> int:
    """`find` passes over a stretch with none, such as an image, many times faster than `count`."""
    if len(document) <= _STRETCH_BYTES:
        return sum(map(document.count, marks))
    total = 0
    for mark in marks:
        end = 0
        while (start := document.find(mark, end)) >= 0:
            end = start + _STRETCH_BYTES
            total += document.count(mark, start, end)
    return total


def _unescaped(document: bytes) -> bytes:
    """With only the quotes that open and close strings."""
    return document.replace(b"\\\\", b"").replace(b'\\"', b"")


def check_depth(document: bytes, limit: int) -> None:
    """Measure valid JSON's nesting on its brackets alone, since building it could take gigabytes."""
    if _count(document, b"[{") <= limit:
        return
    marks = _unescaped(document).translate(_BRACKETS, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(limit):
        brackets = brackets.replace(b"[]", b"")  # each pass takes off the innermost level
        if not brackets:
            return
    raise Failure("invalid_request", _TOO_DEEP)


def edited(document: bytes, **changes: object) -> bytes:
    """A JSON object with some fields replaced, or left out if None. The others keep their bytes and their order."""
    fields = {**_FIELDS.decode(document), **changes}
    return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})
