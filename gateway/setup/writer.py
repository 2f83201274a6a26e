"""Writing a config as commented YAML, into a file that does not exist yet."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from gateway.errors import UserError

_WIDTH = 118
_INDENT = "  "


@dataclass(frozen=True, slots=True)
class Commented:
    """A mapping's value or a list's item, with a comment above it."""

    value: object
    comment: str


def literal(text: str) -> str:
    """`text` as a config must spell it, if no part of it is to be taken for a variable."""
    return text.replace("${", "$${")


def render(config: Mapping[str, object], heading: str = "") -> str:
    """`config` holds dicts, lists, scalars and `Commented` values. Its sections are set apart by blank lines."""
    parts = [_comment(heading), *(_entry(name, section) for name, section in config.items())]
    return "\n\n".join(filter(None, map("\n".join, parts))) + "\n"


def refuse_to_overwrite(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise UserError(f"{path} exists already, and is left as it is. Move it away, or run this in another folder.")


def write_new(path: Path, text: str) -> None:
    refuse_to_overwrite(path)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Run this in a folder that you can write to.") from None


def _entry(name: str, value: object, indent: str = "") -> Iterator[str]:
    if isinstance(value, Commented):
        yield from _comment(value.comment, indent)
        value = value.value
    key = f"{indent}{_inline(name)}:"
    if _fits_on_a_line(value, key):
        yield f"{key} {_inline(value)}"
    elif isinstance(value, list) and all(isinstance(each, str) for each in value):
        yield from (f"{key} [", *_filled(value, indent + _INDENT), f"{indent}]")
    else:
        yield key
        yield from _block(value, indent + _INDENT)


def _filled(words: list[str], indent: str) -> Iterator[str]:
    """A long list, such as a command, with as many items on each line as fit."""
    line = ""
    for word in map(_inline, words):
        if line and len(f"{indent}{line} {word},") > _WIDTH:
            yield indent + line
            line = ""
        line = f"{line} {word},".lstrip()
    yield indent + line


def _item(value: object, indent: str) -> Iterator[str]:
    if isinstance(value, Commented):
        yield from _comment(value.comment, indent)
        value = value.value
    if _fits_on_a_line(value, f"{indent}-", is_item=True):
        yield f"{indent}- {_inline(value)}"
    else:
        yield f"{indent}-"
        yield from _block(value, indent + _INDENT)


def _block(value: object, indent: str) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _entry(name, each, indent)
    elif isinstance(value, list):
        for each in value:
            yield from _item(each, indent)


def _fits_on_a_line(value: object, start: str, is_item: bool = False) -> bool:
    if not isinstance(value, dict | list) or not value:
        return True
    inner = value.values() if isinstance(value, dict) else value
    is_nested = any(isinstance(each, dict) or _holds_mappings(each) for each in inner)
    return not _has_comments(value) and (is_item or not is_nested) and len(f"{start} {_inline(value)}") <= _WIDTH


def _holds_mappings(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) for each in value)


def _has_comments(value: object) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Commented) or any(map(_has_comments, inner))


class _OneLineDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        """Only double quotes keep a line break on one line. A no-break space must be in quotes to be read."""
        assert isinstance(self.event, yaml.ScalarEvent)
        style: str = super().choose_scalar_style()
        return '"' if style or "\xa0" in self.event.value else style


def _inline(value: object) -> str:
    """Dumped inside a list, so that it is quoted for any place."""
    listed = yaml.dump(
        [value], Dumper=_OneLineDumper, default_flow_style=True, allow_unicode=True, sort_keys=False, width=math.inf
    )
    return listed.strip()[1:-1]


def _comment(text: str, indent: str = "") -> Iterator[str]:
    """A name in a comment may hold any character, and YAML refuses a file with some of them."""
    for paragraph in text.splitlines():
        printable = "".join(each if each.isprintable() else " " for each in paragraph)
        for line in textwrap.wrap(printable, _WIDTH - len(indent), break_long_words=False, break_on_hyphens=False):
            yield f"{indent}# {line}"
