"""Kinds of prompt, told apart cheaply so that prose does not hide the short answers beside it.

A kind decides nothing by itself: whether voting pays is learned for each, so a wrong guess costs only some saving.
"""

from __future__ import annotations

import re
from typing import Literal

from cache.prompt import Prompt

Kind = Literal["tools", "agent turn", "short answer", "open"]

_END_BYTES = 600
"""Instructions stand at the start or the end of a message."""
_ASKS_FOR_LITTLE = re.compile(
    rb"\b(?:json|boxed|final answer|answer (?:is|with|only)|(?:reply|respond) (?:with|only)|(?:one|single) word"
    rb"|yes or no|true or false|classif\w+|categor\w+|label|sentiment|extract|which of|multiple.choice"
    rb"|how (?:many|much)|calculate|compute|solve)\b|\n\(?b[.)] |\d ?[+*=] ?\d"
)


def kind_of(prompt: Prompt, constrains_form: bool) -> Kind:
    if prompt.has_tools:
        return "agent turn" if prompt.is_conversation else "tools"
    texts = [segment.text for segment in (*prompt.segments[: min(prompt.preamble, 1)], *prompt.segments[-1:])]
    ends = b" ".join(end for text in texts for end in (text[:_END_BYTES], text[_END_BYTES:][-_END_BYTES:]))
    return "short answer" if constrains_form or _ASKS_FOR_LITTLE.search(ends.lower().replace(b"\\n", b"\n")) else "open"
