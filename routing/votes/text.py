"""The vote of a text: the answer that it closes with, or else all of it.

Patterns see only a text's end, or a short text, so the time taken is linear in its length.
"""

import json
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from routing.votes.fields import data, json_vote, sloppy_answer
from routing.votes.prose import prose_vote
from routing.votes.values import value

_FENCE = "```"
_REMARK = 200
_OBJECT_START = re.compile(r"""(?:^|: |```json ?)\{\s{0,40}["']""", re.MULTILINE)
_SQL = re.compile(
    r"(?i:select\s.{1,2000}?\sfrom|with\s\w+\sas|insert\sinto|update\s\w+\sset|delete\sfrom)\s", re.DOTALL
)
_SQL_TOKEN = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`|--[^\n]*)|\w+|\S""")
_CODE_LINE = re.compile(
    r"^(?:def|class|import|function|const|let|var|fn|func|#include) [^\n]{0,200}[:;{(=]"
    r"|^[ \t]{0,40}(?:return\b|print\(|#!/)",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Verbatim:
    """Open prose or a program, which agrees only with the same text."""

    text: str


def text_vote(text: str, schema: Mapping[str, Any] | None) -> Hashable | None:
    text = text.strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    if not text:
        return None
    language, body = _closing_block(text)
    try:
        found = _json_vote(body, schema) if language in ("", "json") else None
    except RecursionError:
        return None
    if found is None and (language == "sql" or (not language and _SQL.match(body) and not body.endswith("."))):
        found = "sql", tuple(token[1] or token[0].lower() for token in _SQL_TOKEN.finditer(body.rstrip("; \n")))
    if found is None:
        found = prose_vote(text, has_code=_FENCE in text or _CODE_LINE.search(text) is not None)
    return Verbatim(text) if found is None else found


def _closing_block(text: str) -> tuple[str, str]:
    """The language and content of the only fenced block, if no more than a remark follows it. Else the whole text."""
    parts = text.split(_FENCE, 3)
    if len(parts) != 3 or len(parts[2]) > _REMARK:
        return "", text.removesuffix(_FENCE).rstrip()
    language, _, body = parts[1].partition("\n")
    if language.strip().isalnum():
        return language.strip().lower(), body.strip()
    return "", parts[1].removeprefix("json").strip()


def _json_vote(text: str, schema: Mapping[str, Any] | None) -> Hashable | None:
    if text.startswith("[") and text.endswith("]"):
        listed = _loaded(text)
        if isinstance(listed, list):
            return data(listed, schema) if any(isinstance(item, dict) for item in listed) else value(text)
    opening = _OBJECT_START.search(text)
    if opening is None:
        return None
    start, end = text.index("{", opening.start()), text.rfind("}") + 1
    fields = _loaded(text[start:end]) if len(text) - end <= _REMARK else None
    if not isinstance(fields, dict):
        return sloppy_answer(text) if schema is None else None
    # An object in the midst of an essay or a program is an example, unless it calls itself the answer.
    if "answer" in fields or (start <= _REMARK and not _CODE_LINE.search(text, 0, start) and end == len(text)):
        return json_vote(fields, schema)
    return None


def _loaded(text: str) -> object:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        return None
