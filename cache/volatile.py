"""Text that changes by itself: clocks, ids and counters."""

from __future__ import annotations

import re

from xxhash import xxh3_64_intdigest as digest

from cache.prompt import Prompt
from cache.recent import Recent

MAX_LINES = 20_000
"""Whatever follows so many is taken as one line."""
MAX_LINE_BYTES = 200
"""A longer line is prose that mentions a number, and moving it could change what the prompt means."""
CHANGES_BEFORE_MOVING = 2
LEAST_ID_BYTES = 8
WORD_BYTES = bytes(byte for byte in range(128) if chr(byte).isalnum())

_ONLY_WORDS = bytes(byte if byte in WORD_BYTES else ord(" ") for byte in range(256))
_WORD = re.compile(rb"[A-Za-z0-9]+")
_CALENDAR = re.compile(
    rb"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|[ap]m|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?"
    rb"|apr(?:il)?|may|june?|july?|aug(?:ust)?|(?:sept?|nov|dec)(?:ember)?|oct(?:ober)?|[a-f]{4,}",
    re.IGNORECASE,
)
_STAMP = re.compile(rb"\d:\d\d|\d{4}-\d\d-\d\d|\d/\d\d?/\d\d|[0-9a-f]{8}-[0-9a-f]{4}-|\d{9}")


def masked(text: bytes) -> bytes:
    """With every word that could be part of a time, an id or a counter made the same."""
    return _WORD.sub(lambda word: word[0] if word[0].isalpha() and not _CALENDAR.fullmatch(word[0]) else b"0", text)


def changed_by_itself(before: bytes, after: bytes, has_recurred: bool) -> bool:
    """Given the parts of two texts that differ, with a few words around."""
    has_same_marks = before.translate(None, WORD_BYTES) == after.translate(None, WORD_BYTES)  # the quicker test
    if not has_same_marks or _WORD.sub(b"0", before) != _WORD.sub(b"0", after):
        shorter, longer = sorted((before, after), key=len)
        return len(longer) - len(shorter) <= 80 and _is_stamp_added(shorter, longer)
    changes = [pair for pair in zip(_WORD.findall(before), _WORD.findall(after), strict=True) if pair[0] != pair[1]]
    if not all(masked(old) == masked(new) or _are_random(old, new, has_recurred) for old, new in changes):
        return False
    # A price or a limit that someone edited once looks the same, but for the size of the step.
    return has_recurred or bool(_STAMP.search(after)) or not all(map(_is_edited_number, changes))


def _are_random(old: bytes, new: bytes, has_recurred: bool) -> bool:
    """A random id now and then has no digit."""
    return len(old) == len(new) >= LEAST_ID_BYTES and (has_recurred or not (old + new).isalpha())


def _is_stamp_added(shorter: bytes, longer: bytes) -> bool:
    has_all_words = set(shorter.translate(_ONLY_WORDS).split()) <= set(longer.translate(_ONLY_WORDS).split())
    return has_all_words and len(_STAMP.findall(longer)) > len(_STAMP.findall(shorter))


def _is_edited_number(pair: tuple[bytes, bytes]) -> bool:
    return all(word.isdigit() and len(word) < 5 for word in pair) and not 0 < int(pair[1]) - int(pair[0]) <= 3


class VolatileLines:
    """The lines of each owner's instructions that have been seen to change again and again."""

    def __init__(self) -> None:
        self._changes: Recent[tuple[int, int], int] = Recent(1024)

    def note(self, owner: int, before: bytes, after: bytes) -> None:
        for old, new in zip(before.split(b"\n", MAX_LINES), after.split(b"\n", MAX_LINES), strict=False):
            if old != new and len(new) <= MAX_LINE_BYTES and masked(old) == masked(new):
                key = owner, digest(masked(new))
                self._changes.put(key, (self._changes.get(key) or 0) + 1)

    def found_in(self, owner: int, prompt: Prompt) -> list[bytes]:
        """A line is left alone if another looks like it, as in a list: its place may be its meaning."""
        texts = (each.text for each in prompt.segments[: prompt.preamble] if each.role == "system")
        by_pattern: dict[int, list[bytes]] = {}
        for line in b"\n".join(texts).split(b"\n", MAX_LINES):
            if len(line) <= MAX_LINE_BYTES and line.translate(None, b"0123456789") != line:
                by_pattern.setdefault(digest(masked(line)), []).append(line)
        return [
            lines[0]
            for pattern, lines in by_pattern.items()
            if len(lines) == 1 and (self._changes.get((owner, pattern)) or 0) >= CHANGES_BEFORE_MOVING
        ]
