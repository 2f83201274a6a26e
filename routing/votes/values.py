"""One short answer in a standard form: a number, a choice, a label, a literal or a formula."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Hashable
from decimal import Decimal
from fractions import Fraction

from routing.votes.qualified import qualified

_LONGEST = 2000
_NUMERAL = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,9}|0|[1-9]\d{0,29})(?:\.\d{1,30})?|\.\d{1,30}"
_NUMBER = re.compile(rf"[-+]?(?:{_NUMERAL})(?:[eE][-+]?\d{{1,2}})?")
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?(?P<number>{_NUMBER.pattern})(?:/(?P<divisor>[1-9]\d{{0,29}}))?"
    r"(?P<unit> ?[%€$]| ?°[CF]?|(?: [^\W\d_]{1,20}){1,4})?"
)
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SYMBOLS = {
    "$": "dollar",
    "usd": "dollar",
    "€": "euro",
    "£": "pound",
    "%": "percent",
    "°": "degree",
    "kilometer": "km",
    "kilogram": "kg",
}
_NOT_UNITS = frozenset(
    {"or", "and", "not", "no", "to", "is", "plus", "minus", "squared", "cubed", "pi", "π", "x", "i", "k", "bc"}
)
_CHOICE = re.compile(
    r"(?:(?i:option|choice) )?(?:\(([A-J])\)|([A-J])(?:[.):]|$))(?: (?![a-z]+\b.{0,3}\b[B-H]\b)([^\n]{1,200}))?"
)
_ANOTHER_CHOICE = re.compile(r"(?:^|[ (])[A-J][.):]")
_WORDS = re.compile(r"[^\W\d_]+(?:(?:[-'\u2019]|,? )[^\W\d_]+)*")
_QUOTED = re.compile(r"""'([^'\n]*)'|"([^"\n]*)"|\s+|\b(?:True|False|None)\b""")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_BRACKETS = ("[", "(", "{")
_FORMULA = re.compile(r"\w{1,9}(?: ?[-+*/^=] ?\w{1,9}){1,30}|-?\d{1,30}(?:, ?-?\d{1,30}){1,99}")
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_LATEX_SPACE = re.compile(r"\\(?:left|right)(?![a-z])|(?<!\\)\\[,;! ]")
_LATEX_SHORT = re.compile(r"(\\sqrt|\^) ?(\d)(?!\d)")
_LATEX_FRACTION = re.compile(r"\\frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))")
_LATEX_FORMS = {
    "\\dfrac": "\\frac",
    "\\tfrac": "\\frac",
    "\\%": "%",
    "\\$": "$",
    "{,}": ",",
    "^\\circ": "°",
    "^{\\circ}": "°",
}
_WRAPPERS = (("**", "**"), ("`", "`"), ("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))


def number(text: str) -> Fraction | None:
    """The number that is the whole text. "007" and "6,8,8" are not numbers."""
    return Fraction(Decimal(text.replace(",", ""))) if _NUMBER.fullmatch(text) else None


def is_words(text: str) -> bool:
    return len(text) <= _LONGEST and _WORDS.fullmatch(text) is not None


def value(text: str, *, is_field: bool = False) -> Hashable:
    """The standard form of a text that is all answer. In a JSON field, spaces and unusual capitals are meant."""
    if len(text) > _LONGEST:
        return text.strip()
    shown = _unwrapped(text)
    if len(shown) > 1 and shown[0] == shown[-1] and shown[0] in "'\"" and shown[0] not in shown[1:-1]:
        # Quotes say that every character counts.
        return qualified(_spelled(shown[1:-1]), quoted=shown[1:-1])
    return _spelled(text) if is_field and shown == text.strip() else _plain(shown)


def _spelled(text: str) -> Hashable:
    form = _plain(text.strip())
    if not isinstance(form, str) or form.startswith(_BRACKETS):
        return form
    is_usual = text.istitle() or text == text.capitalize()
    return qualified(form, spelling=(text.lower() if is_usual else text).removesuffix("."))


def _plain(text: str) -> Hashable:
    bare = text[:-1] if text.endswith((".", "。")) or (text.endswith("!") and text[:-1].isalpha()) else text
    if (quantity := _quantity(bare)) is not None:
        return quantity
    if (choice := _CHOICE.fullmatch(text)) and not _ANOTHER_CHOICE.search(choice[3] or ""):
        return qualified((choice[1] or choice[2]).lower(), option=choice[3] and choice[3].rstrip(".").casefold())
    if is_words(bare):
        return bare.casefold()
    if text.startswith(_BRACKETS) or "\\" in text or _FORMULA.fullmatch(text):
        return _literal(text)
    return bare if " " in bare else text


def _literal(text: str) -> str:
    """A list, a dictionary or a formula, however it is spaced and quoted."""
    text = _QUOTED.sub(_requoted, text)
    if text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text), sort_keys=True)
    return text


def _requoted(found: re.Match[str]) -> str:
    if found.lastindex:
        return json.dumps(found[found.lastindex])
    if found[0] in _PYTHON_WORDS:
        return _PYTHON_WORDS[found[0]]
    around = found.string[max(found.start() - 1, 0)] + found.string[found.end() : found.end() + 1]
    return " " if around.isalnum() else ""


def _quantity(text: str) -> Hashable | None:
    found = _QUANTITY.fullmatch(text)
    if found is None:
        return None
    amount = Fraction(Decimal(found["number"].replace(",", "")))
    if found["divisor"]:
        # As a fraction, 2/4 is 1/2, but as a date or a score it is not.
        if Fraction(amount, int(found["divisor"])).denominator != int(found["divisor"]):
            return None
        amount /= int(found["divisor"])
    words = (found["unit"] or "").lower().split()
    if not _NOT_UNITS.isdisjoint(words):
        return None
    while words and words[0] in _SCALES:
        amount *= _SCALES[words.pop(0)]
    unit = found["currency"] or " ".join(word.removesuffix("s") for word in words)
    return qualified(-amount if found["sign"] == "-" else amount, unit=_SYMBOLS.get(unit, unit) or None)


def _unwrapped(text: str) -> str:
    """The text without Markdown's and LaTeX's ways to set an answer off."""
    text = text.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\N{MINUS SIGN}", "-")
    for opening, closing in _WRAPPERS:
        if text.startswith(opening):
            inside = text.removesuffix(".")[len(opening) :]
            if inside.endswith(closing) and closing not in inside[: -len(closing)] and inside != closing:
                text = inside[: -len(closing)].strip()
    if "\\" in text or "{,}" in text:
        for form, usual in _LATEX_FORMS.items():
            text = text.replace(form, usual)
        text = _LATEX_SPACE.sub("", _LATEX_TEXT.sub(r"\1", text)).strip()
        text = _LATEX_SHORT.sub(r"\1{\2}", text)
        if fraction := _LATEX_FRACTION.fullmatch(text.removeprefix("-")):
            return f"{'-' * text.startswith('-')}{fraction[1] or fraction[2]}/{fraction[3] or fraction[4]}"
    return text
