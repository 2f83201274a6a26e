"""Reading a JSON Lines file as people save it, a line at a time."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gateway.errors import UserError

T = TypeVar("T")

MAX_PROBLEMS_SHOWN = 10


class BadLine(Exception):
    """What is wrong with a line. The reader adds where it is."""


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    """As an editor counts: from 1, blank lines included."""
    fields: dict[str, Any]


def read_lines(path: Path, parse: Callable[[Line], T]) -> Iterator[T]:
    """What `parse` makes of each line. It may raise `BadLine`.

    Bad lines are told together in a `UserError` at the end, so read to the end before acting on any line.
    """
    problems: list[str] = []
    bad = 0
    for number, text in _texts(path):
        try:
            yield parse(Line(number, _object_in(text)))
        except BadLine as problem:
            bad += 1
            if bad <= MAX_PROBLEMS_SHOWN:
                problems.append(f"{path}, line {number}: {problem}")
    if bad > len(problems):
        problems.append(f"And {bad - len(problems):,} more.")
    if problems:
        raise UserError("\n".join(problems))


def _texts(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as file:
            is_wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell saves
            with io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8", "surrogateescape") as lines:
                for number, line in enumerate(lines, 1):
                    if text := line.lstrip("\ufeff").strip():  # files that were joined have a BOM in the middle
                        yield number, text
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{path} starts as UTF-16, but is not. Save it as UTF-8.") from None


def _object_in(text: str) -> dict[str, Any]:
    try:
        fields = msgspec.json.decode(text.encode())
    except UnicodeError:
        raise BadLine("this is not UTF-8. Save the file as UTF-8.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadLine(f"this is not JSON ({error}). Write one whole object on each line.") from None
    if not isinstance(fields, dict):
        raise BadLine("this is not a JSON object. Write one object on each line.")
    return fields
