"""The answer that a text in words gives, if it gives a short one."""

import re
from collections.abc import Hashable

from routing.votes.qualified import qualified
from routing.votes.values import value

_END = 400
_LABEL_WORDS = 6
_LABEL_LENGTH = 80
_BOXED = "\\boxed{"
_STATED = re.compile(
    r"(?:\b(?:answer|correct (?:option|choice)|respuesta|resposta|réponse|antwort|risposta|ответ)"
    r"(?: (?:final|finale|correcta))?(?: (?:is|es|é|est|ist|lautet|è)\b:?| ?:)"
    r"|答案[是为:\uff1a]+|答えは|^####(?= -?\d))\s*([^\n]+)",
    re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+|。")
_LETTER = re.compile(r"\(?([A-J])(?:[.):]\s|\n)")
_OTHER_LETTER = re.compile(r"\b[A-J][.):]\s|\b(?:or|and) \(?[A-J]\b")
_YES_OR_NO = re.compile(r"(yes|no|true|false|sí|oui|non|ja|nein)(?:[.,!:]\s|\n| [-\u2013—] )(?!here\b)", re.IGNORECASE)
_DOUBT = re.compile(
    r"\b(?:not|no|never|cannot|if|unless|but|however|either|or|than|least|most)\b|n't|\?", re.IGNORECASE
)
_FIGURE = re.compile(
    r"(?<![\w.])-?[$€£]?\d(?:[\d,./:]*\d)?(?:%|\w+| (?:hundred|thousand|million|billion|trillion|[ap]m)\b)?"
)
_YEAR = re.compile(r"1[5-9]\d\d|20\d\d")
_ARITHMETIC = re.compile(
    r"(?:(?:[-+*/\u00d7÷x{^]|\\times|\\cdot|\\div) ?\\?[$(]?\d[^=\n]{0,60}|\d[a-z] ?)= ?\\?[-$€£]?\d"
)
_MEASURE = re.compile(
    r" (?:[kcm]?[mg]|(?:kilo|centi|milli)?(?:meter|gram|liter)s?"
    r"|(?:mile|yard|second|minute|hour|day|week|month|year|cent)s?)\b"
)
_DECLINES = re.compile(
    r"\s*(?:(?:I'm |I am )?sorry\b.{0,9})?I(?: (?:do not|don't) know| (?:cannot|can't) (?:help|answer|assist)"
    r"|(?: am|'m) not sure)",
    re.IGNORECASE,
)
_NAMED_LABEL = re.compile(r"(?i:(?:the )?(?:sentiment|label|category|class|classification|intent)(?: is|:)) (.+)")
_SUM_IS = re.compile(r"\d[\d ,.%+*/\u00d7÷x^()-]*(?:(?:of|plus|minus|times|divided by) [\d,.]+ )?(?:is|equals) (\S+)")
_THE_THING_IS = re.compile(r"[Tt]he (?P<thing>[\w' ]{1,80}?) (?:is|was) (?P<name>[A-Z\d][\w' -]{0,40})\.?")
_IS_THE_THING = re.compile(r"(?P<name>(?!It|Th|S?[Hh]e)[A-Z][\w' -]{0,40}?) (?:is|was) the (?P<thing>[\w' ]{1,80})\.?")
_ANSWER_LINE = re.compile(r"^\W{0,6}answer\W{0,2}:", re.IGNORECASE | re.MULTILINE)
_BECAUSE = re.compile(r",? (?:because|since) ")
_CONCLUDES = re.compile(r"(?:so|therefore|thus|hence|in total|altogether|the (?:total|result|sum))\b", re.IGNORECASE)
_AMOUNTS_TO = re.compile(r"(?:\b(?:is|are|was|were|be|has|have|equals|makes|costs|needs|gives|gets?)|[=:]) $")


def declines(text: str) -> bool:
    """Two models that do not know have not found an answer."""
    return _DECLINES.match(text) is not None


def prose_vote(text: str, *, has_code: bool) -> Hashable | None:
    if len(_ANSWER_LINE.findall(text)) > 1:  # a quiz, or several questions
        return None
    if (boxed := _boxed(text)) is not None:
        return value(boxed)
    end = text[-_END:].replace("**", "")
    if (stated := _stated(end)) is not None and not (has_code and "```" in end.rpartition(stated)[2]):
        return value(stated)
    if has_code:
        return None
    if len(text) > _END and (opening := _opening(text)) is not None:
        return value(opening)
    if len(text) <= _END:
        if (named := _NAMED_LABEL.fullmatch(end)) and _is_label(named[1]):
            return value(named[1])
        if (letter := _LETTER.match(end)) and not _OTHER_LETTER.search(end, letter.end()):
            return value(end if _is_label(end) else letter[1])
        if (verdict := _YES_OR_NO.match(end)) and not re.search(r"\b(?:but|however)\b", end, re.IGNORECASE):
            return value(verdict[1])
    if (figure := _closing_number(text, end)) is not None:
        return value(figure)
    if len(text) <= _END and not _DOUBT.search(end):
        if result := _SUM_IS.fullmatch(end):
            return value(result[1])
        if told := _THE_THING_IS.fullmatch(end) or _IS_THE_THING.fullmatch(end):
            return qualified(value(told["name"]), of=told["thing"].casefold())
    return value(text) if _is_label(text) else None


def _opening(text: str) -> str | None:
    """An answer that is given first and then explained."""
    first = text[:_END].replace("**", "").partition("\n")[0]
    if re.search(r"(?i)\b(?:wait|actually|correction)\b|\banswer is\b", text[len(first) :]):
        return None
    if choice := re.match(r"\(?([A-J])(?:\)|\.?$)", first):
        return None if choice[1] == "A" and re.search(r"\n\W{0,3}B[.)]", text) else choice[1]
    found = _STATED.search(first)
    return _stated(first) if found and found.start() < _LABEL_LENGTH else None


def _is_label(text: str) -> bool:
    if text[0] in "[({" and text[-1] in "])}":
        return "\n" not in text
    return len(text) <= _LABEL_LENGTH and "\n" not in text and len(text.split()) <= _LABEL_WORDS


def _boxed(text: str) -> str | None:
    """What the last box holds. Boxes in the same paragraph are parts of one answer."""
    last = text.rfind(_BOXED, -_END)
    if last < 0:
        return None
    held = []
    for box in text[max(text.rfind("\n\n", 0, last), len(text) - _END, 0) :].split(_BOXED)[1:]:
        depth = 1
        for at, character in enumerate(box):
            depth += (character == "{") - (character == "}")
            if depth == 0:
                held.append(box[:at])
                break
    return "; ".join(dict.fromkeys(held)) or None


def _stated(end: str) -> str | None:
    """What follows the last "the answer is", if that is short and nothing after it takes it back."""
    found = list(_STATED.finditer(end))
    if not found:
        return None
    said, *after = _SENTENCE_END.split(end[found[-1].start(1) :].strip(), maxsplit=1)
    rest, said = "".join(after), _BECAUSE.split(said)[0]
    if (letter := _LETTER.match(said)) and not _OTHER_LETTER.search(said, letter.end()):
        said = letter[1]
    if (
        not said
        or said.endswith(":")
        or not _is_label(said)
        or re.search(r"(?i)\b(?:but|however|wait|actually|wrong)\b", rest)
    ):
        return None
    # A list or an abbreviation ("St. Paul") goes on after its first full stop or line.
    goes_on = rest and (said[0] in "-*•" or said == "1." or re.search(r"\b[A-Z][a-z]{1,2}\.$", said) or said[-1] == ",")
    return None if goes_on and said not in ("Yes.", "No.") else said


def _closing_number(text: str, end: str) -> str | None:
    """The number that a calculation ends in, or that one plain sentence gives. An essay's last number is no answer."""
    sentences = [sentence for sentence in _SENTENCE_END.split(end) if sentence.strip("\\[]$ ")]
    if not sentences or _DOUBT.search(last := sentences[-1]):
        return None
    worked = _ARITHMETIC.search(text) is not None
    before, equals, result = last.rpartition("=")
    figures = list(_FIGURE.finditer(result))
    if len(figures) > 1 and worked and not equals:
        # "So in 3 days she earns $120" repeats the last result, beside a number from the question.
        computed = _FIGURE.search(text.rpartition("=")[2])
        figures = [
            each for each in figures if computed and value(each[0]) == value(computed[0]) and " and " not in last
        ]
    if len(figures) != 1 or " and " in before:
        return None
    [figure] = figures
    if re.search(r"[\\^√(]", result.replace("\\$", "").replace("\\)", "").replace("\\(", "").replace("\\]", "")):
        return None
    alone = figure[0] == last.strip(" .")
    if _YEAR.fullmatch(figure[0]) and not (equals or (alone and "\n" in end) or (worked and _CONCLUDES.match(last))):
        return None
    plain = len(text) <= _END and _AMOUNTS_TO.search(result, 0, figure.start()) is not None
    if worked or (plain and (len(sentences) == 1 or _CONCLUDES.match(last))) or (alone and len(text) <= _END):
        measure = _MEASURE.match(result, figure.end())
        return figure[0] + (measure[0] if measure else "")
    return None
