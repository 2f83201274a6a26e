"""What recent histories and tool lists were translated to, so that a turn costs only what it adds."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from threading import Lock
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from gateway.dialects.bookmarks import LEAST_BYTES, Bookmark, Bookmarks, bytes_from

T = TypeVar("T")
Voice = Literal["user", "system", "assistant", "other"]
"""Who speaks in an item of a history. A tool's result is the user's. `other` is the assistant's, or is left out."""
VOICES: dict[str, Voice] = {"assistant": "assistant", "system": "system", "developer": "system"}
"""By a message's role. Any other is the user's."""

_BEFORE_AN_ANSWER = re.compile(r".*us*(?=o*a)")
"""Over the voices' initials, up to the last place where a history can be cut."""
_ITEMS_SEARCHED = 64
_ITEMS_WITH_BREAKPOINTS = 12
"""How far back a moving cache breakpoint may be. One marks the last turn's end, before all the latest results."""
_BYTES_FOR_A_SMALL_ONE = 16 * LEAST_BYTES
"""So that the short tool lists take a small share of the memory."""
_ITEMS = msgspec.json.Decoder(list[Raw])


class Part(Struct, frozen=True):
    """A stretch of a history, translated."""

    messages: list[Any]
    left_out: tuple[str, ...] = ()
    notes: Any = None
    """What the translation of later parts must know of this one, and of those before it."""


class Settled(Struct, frozen=True):
    """The start of a history, translated."""

    json: Raw = Raw()
    """Its messages with commas between them. As one item of a list, it is encoded as those messages."""
    left_out: tuple[str, ...] = ()
    notes: Any = None

    def extended(self, part: Part) -> Settled:
        whole = msgspec.json.encode(self.before(part.messages))
        return Settled(Raw(memoryview(whole)[1:-1]), tuple(dict.fromkeys(self.left_out + part.left_out)), part.notes)

    def before(self, messages: list[Any]) -> list[Any]:
        """The whole history, good only for encoding."""
        return [self.json, *messages] if self.json else messages


class Source(Struct, frozen=True):
    """A history, and how to translate it in parts. Each later part opens with an answer to the part before it."""

    history: Raw
    voice: Callable[[Raw], Voice]
    translate: Callable[[list[Raw], Settled], Part]
    """From a part's items, and what came before it. That is empty for the first part."""
    key: tuple[object, ...]
    """Everything that `translate` depends on, beside those."""


class Translations:
    def __init__(self, max_bytes: int) -> None:
        self._bookmarks = Bookmarks[Any](max_bytes)
        self._small: Callable[..., Any] = lru_cache(max_bytes // _BYTES_FOR_A_SMALL_ONE)(operator.call)
        self._lock = Lock()
        """A body that is about as long as a large one may be parsed in their thread and translated outside it."""

    def history(self, source: Source) -> tuple[Settled, list[Raw]]:
        """As much of the history as the next turn will repeat, translated, and the items that follow that."""
        history = memoryview(source.history)
        if len(history) < LEAST_BYTES:
            return Settled(), _ITEMS.decode(history)
        mark = self._take(history, source.key)
        items = _ITEMS.decode(rest := b"[" + history[len(mark.original) :]) if mark else []
        if not (mark and next((each for each in map(source.voice, items) if each != "other"), None) == "assistant"):
            mark, items = None, _ITEMS.decode(rest := bytes(history))
        settled: Settled = mark.value if mark else Settled()
        cut = _last_cut(items, source.voice)
        if cut and (length := len(history) - bytes_from(items[cut:], rest)) >= LEAST_BYTES:
            settled, items = settled.extended(source.translate(items[:cut], settled)), items[cut:]
            mark = _bookmark(source.key, bytes(history[:length]), settled, len(settled.json))
        if mark:
            self._leave(mark)
        return settled, items

    def whole(self, document: Raw | bytes, translate: Callable[[bytes], T]) -> T:
        """For an array that comes again unchanged, such as the tools. The result is shared, and about as large."""
        translation: T
        if len(document) < LEAST_BYTES:
            translation = self._small(translate, bytes(document))
            return translation
        if not (mark := self._take(memoryview(document), (translate,))):
            original = bytes(document)
            mark = _bookmark((translate,), original, translate(original), len(original))
        self._leave(mark)
        translation = mark.value
        return translation

    def _take(self, document: memoryview, key: object) -> Bookmark[Any] | None:
        with self._lock:
            return self._bookmarks.take(document, key)

    def _leave(self, mark: Bookmark[Any]) -> None:
        with self._lock:
            self._bookmarks.leave(mark)


def _last_cut(items: list[Raw], voice: Callable[[Raw], Voice]) -> int:
    """0 if there is none. A cache breakpoint near the end stays after the cut, since the next turn will move it."""
    last_few = range(max(len(items) - _ITEMS_WITH_BREAKPOINTS, 0), len(items))
    end = next((at + 1 for at in last_few if b'"cache_control"' in bytes(items[at])), len(items))
    first = max(end - _ITEMS_SEARCHED, 0)
    found = _BEFORE_AN_ANSWER.match("".join([voice(item)[0] for item in items[first:end]]))
    return first + found.end() if found else 0


def _bookmark(key: tuple[object, ...], original: bytes, value: object, value_bytes: int) -> Bookmark[Any]:
    weight = len(original) + value_bytes + sum([len(each) for each in key if isinstance(each, str | bytes)])
    return Bookmark(key, Raw(original), value, weight)
