"""`${NAME}` in a value. It is replaced after parsing, so the environment can never change the file's structure."""

from __future__ import annotations

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^{}]*))?\})?")


class InterpolationError(ValueError):
    """Names the variables, never their values."""


def interpolate(text: str, environ: Mapping[str, str]) -> str:
    """Replace `${NAME}` and `${NAME:-default}`; `$${` stands for `${`. What is put in is not read again."""
    missing: list[str] = []

    def replace(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if match["name"] is None:
            raise InterpolationError("a `${` names no variable. Write ${NAME} or ${NAME:-default}, or $${ for the text")
        # A secret made from a file usually ends in a newline that nobody meant.
        value = environ.get(match["name"], "").rstrip("\r\n") or match["default"]
        if value is None:
            missing.append(match["name"])
        return value or ""

    result = _REFERENCE.sub(replace, text)
    if missing:
        names = " and ".join(dict.fromkeys(missing))
        raise InterpolationError(
            f"the environment has no value for {names}. Set it, or write ${{{missing[0]}:-default}}"
        )
    return result
