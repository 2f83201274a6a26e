"""What there is to search in a tool's definition, and what to search for in a user's message."""

from __future__ import annotations

import unicodedata
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import regex

MAX_MESSAGE_CHARS = 4_000
_MAX_SCHEMA_NODES = 400
_MAX_CLAUSES = 24

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_WORD = regex.compile(
    rf"(?P<unspaced>[{_UNSPACED}]+)|\p{{Lu}}{{2,}}s?(?!\p{{Ll}})|\p{{Lu}}?[\p{{Ll}}\p{{M}}]+|\p{{Lu}}|\d+"
    rf"|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+",
    regex.V1,
)
_SENTENCE_END = regex.compile(r"[.?!;](?=\s)|[\n。\uff1f\uff01\uff1b]")
_CONJUNCTION = regex.compile(r"\b(?:and|also|then|und|et|y)\b|然后|并且|そして", regex.IGNORECASE)
_BOILERPLATE_TAG = regex.compile(
    r"<(system[-_]reminder|environment_(?:context|details)|user_instructions|INSTRUCTIONS|ide_\w{1,30}"
    r"|local-command-\w{1,30}|(?:environment|workspace|user)_info|reminderInstructions)>"
)
"""What Claude Code, Codex, opencode, Cline, Cursor and Copilot put around the user's words."""
_STOP_WORDS = """a about also am an and any are as at be been but by can could d did do does for from had has have he
hello her hi his how i if in into is it its just like ll m me my need of on or our please re s she should so some t tell
thank thanks that the their them then there these they this those to us ve want was we were what when where which who
will with would you your"""
STOP_WORDS = frozenset(_STOP_WORDS.split())
"""People use these and definitions seldom do, so BM25 would take them for rare and telling."""
_PROSE_KEYWORDS = ("description", "title", "enum", "const")


@dataclass(frozen=True, slots=True)
class ToolText:
    name: str
    description: str
    parameters: str


def tool_text(definition: bytes, part_chars: int) -> ToolText:
    """It reads any dialect's form. A definition that is malformed is the backend's to refuse, and has no text."""
    tool = msgspec.json.decode(definition)
    if not isinstance(tool, dict):
        return ToolText("", "", "")
    tool = next((tool[key] for key in ("function", "custom") if isinstance(tool.get(key), dict)), tool)
    schemas = [tool.get(key) for key in ("parameters", "input_schema", "tools")]
    parts = tool.get("name") or tool.get("type"), tool.get("description"), " ".join(_schema_texts(schemas))
    return ToolText(*(part[:part_chars] if isinstance(part, str) else "" for part in parts))


def _schema_texts(schemas: list[object]) -> Iterator[str]:
    """Breadth first, so that the outer parameters are the ones that fit."""
    waiting = deque(schemas)
    for _ in range(_MAX_SCHEMA_NODES):
        if not waiting:
            return
        node = waiting.popleft()
        if isinstance(node, list):
            waiting.extend(node)
        elif isinstance(node, dict):
            if isinstance(properties := node.get("properties"), dict):
                yield from properties
            for value in map(node.get, (*_PROSE_KEYWORDS, "name")):
                yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))
            waiting.extend(value for value in node.values() if isinstance(value, dict | list))


def words(text: str) -> list[str]:
    """Names are split at underscores and capitals. A script without spaces gives each pair of characters."""
    found: list[str] = []
    for word in _WORD.finditer(unicodedata.normalize("NFKC", text)[: 2 * len(text)]):  # one sign may become 18
        if run := word["unspaced"]:
            found += (run[start : start + 2] for start in range(max(1, len(run) - 1)))
        else:
            found.append(word[0].casefold())
    return found


def request_in(message: str) -> str:
    """The user's own words. Of a long paste, the two ends are kept, since the question stands at one of them."""
    text = "\n".join(_outside_boilerplate(message)).strip()
    half = MAX_MESSAGE_CHARS // 2
    return text if len(text) <= MAX_MESSAGE_CHARS else f"{text[:half]}\n{text[-half:]}"


def _outside_boilerplate(message: str) -> Iterator[str]:
    start = 0
    while opening := _BOILERPLATE_TAG.search(message, start):
        closing = f"</{opening[1]}>"
        if (end := message.find(closing, opening.end())) < 0:
            break
        yield message[start : opening.start()]
        start = end + len(closing)
    yield message[start:]


def clauses(request: str) -> list[str]:
    """The parts that may each want a tool of their own. Of very many, those at the two ends are kept."""
    nested = ((sentence, *_CONJUNCTION.split(sentence)) for sentence in _SENTENCE_END.split(request))
    parts = list(dict.fromkeys(part for each in nested for part in each if part.strip()))
    half = _MAX_CLAUSES // 2
    return parts if len(parts) <= _MAX_CLAUSES else parts[:half] + parts[-half:]
