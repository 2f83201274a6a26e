"""The vote of JSON: every field but the model's reasoning."""

import json
import re
import unicodedata
from collections.abc import Hashable, Mapping
from typing import Any

from routing.votes.qualified import qualified
from routing.votes.values import is_words, number, value

_DEEPEST = 32
_PROSE_WORDS = 6
_ANSWER = re.compile(r"(?:final[_ ]?)?(?:answer|respuesta|resposta|réponse|antwort|risposta|ответ|答案)", re.IGNORECASE)
_REASONING = re.compile(
    r"(?:\w{1,20}_)?(?:reasoning|rationale|explanation|justification|thoughts?|thinking|scratchpad|confidence)(?:_steps)?"
    r"|thought_process|razonamiento|raisonnement|begründung|raciocínio|推理",
    re.IGNORECASE,
)
# These are reasoning only if they hold prose: a "reason" may also be a category.
_MAYBE_REASONING = frozenset({"reason", "analysis", "why"})
_CASE_MATTERS = re.compile(
    r"pass|secret|token|key|path|file|dir|folder|url|code|command|cmd|pattern|regex|string|text|content|body|branch|symbol|unit"
    r"|format|(?:^|_)id$",
    re.IGNORECASE,
)
_DESCRIPTION_END = 200
_DEFAULT = re.compile(
    r"\bdefaults?(?: value)?(?: is| to|:| ?=) (?:set to )?"
    r"""(?:'([^']{1,40})'|"([^"]{1,40})"|([-\w/]{1,40}(?:\.\d+)?))"""
    r"""(?=\.?\)?\.?$|\. | if not (?:specified|provided))""",
    re.IGNORECASE,
)
_SLOPPY_ANSWER = re.compile(r"""["']((?i:(?:final[_ ]?)?answer))["'] ?: *([^\n]{1,2000})\s{0,40}$""")


def json_vote(fields: Mapping[str, Any], schema: Mapping[str, Any] | None) -> Hashable:
    """An object with one field that counts votes as that field's value, so `{"answer": "42"}` agrees with "42"."""
    answered = any(_ANSWER.fullmatch(name) for name in fields)
    kept = {name: held for name, held in fields.items() if not _is_reasoning(name, held, part(schema, name), answered)}
    if len(kept) != 1:
        return data(kept or fields, schema)
    [(name, held)] = kept.items()
    if answered:
        return value(held if isinstance(held, str) else json.dumps(held, ensure_ascii=False), is_field=True)
    if isinstance(held, str) and not _CASE_MATTERS.search(name):
        return qualified(value(held, is_field=True), field=name)
    return qualified(data(held, part(schema, name), name), field=name)


def sloppy_answer(text: str) -> Hashable | None:
    """The closing `answer` field of an object that is not valid JSON, as with a stray quote in its reasoning."""
    found = _SLOPPY_ANSWER.search(text[-2100:].removesuffix("}").rstrip())
    if found is None:
        return None
    held = found[2].strip().removesuffix(",")
    if re.search(r'", ?"\w+": ', held) and held.startswith('"') and not held.startswith('"{'):
        return None
    if held.startswith('"') and not held[1:].endswith('"'):
        return None
    return value(held[1:-1].replace('\\"', '"') if held.startswith('"') else held, is_field=True)


def data(held: object, schema: object, name: str = "", depth: int = 0) -> Hashable:
    """A JSON value, whatever its keys' order and its numbers' form. A null or a default is as if left out."""
    if depth > _DEEPEST:
        return object()
    if isinstance(held, Mapping):
        fields = []
        for key, item in held.items():
            declared = part(schema, key)
            form = data(item, declared, key, depth + 1)
            default = _default(declared)
            if item != default and (isinstance(default, list | dict) or form != data(default, declared, key)):
                fields.append((key, form))
        return frozenset(fields)
    described = schema if isinstance(schema, Mapping) else {}
    if isinstance(held, list):
        return tuple(data(item, described.get("items"), name, depth + 1) for item in held)
    if isinstance(held, str):
        if described.get("type") == "boolean":
            return "not a boolean", held
        if described.get("type") != "string" and (amount := number(held)) is not None:
            return amount
        held = unicodedata.normalize("NFC", held)
        folds = "enum" not in described and is_words(held) and not _CASE_MATTERS.search(name)
        return held.casefold() if folds or held in ("True", "False") else held
    if isinstance(held, bool):
        return str(held).lower()
    if isinstance(held, float):
        return number(repr(held)) or held
    return held if isinstance(held, int) else None


def part(schema: object, name: str) -> Mapping[str, Any]:
    """The schema of one property, or an empty one."""
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    declared = properties.get(name) if isinstance(properties, Mapping) else None
    return declared if isinstance(declared, Mapping) else {}


def _is_reasoning(name: str, held: object, declared: Mapping[str, Any], answered: bool) -> bool:
    if "enum" in declared or _ANSWER.fullmatch(name):
        return False
    if _REASONING.fullmatch(name) or (answered and name == "steps"):
        return True
    return (answered or name in _MAYBE_REASONING) and isinstance(held, str) and held.count(" ") >= _PROSE_WORDS


def _default(declared: Mapping[str, Any]) -> object:
    """Many tools give a default only in words."""
    description = declared.get("description")
    if "default" in declared or not isinstance(description, str):
        return declared.get("default")
    found = _DEFAULT.search(description[-_DESCRIPTION_END:])
    if found is None:
        return None
    said = found[1] or found[2] or found[3]
    return said.lower() == "true" if said.lower() in ("true", "false") and declared.get("type") != "string" else said
