"""Keeps secrets out of the new file: each becomes a variable."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

SECRET_FLAG = (
    r"-hft|--(?:[\w-]{0,32}(?:(?:api|admin|hf|hub|face|auth|access|bearer)[-_]?token|(?:api|[-_])key"
    r"|pass(?:word|wd|phrase)|secret)|token|key|pass|auth)"
)
_SECRET_WORD = r"(?:api)?key|token|secret|pass(?:word|wd|phrase)?|authorization|credentials?"
_SECRET_NAME = re.compile(rf"(?:^|[\W_]|api|access|auth)(?:{_SECRET_WORD})$", re.I)
# In running text, such as a script for `sh -c`: what follows a telling flag or name, a URL's password, or a known form.
_SECRET_IN_TEXT = re.compile(
    rf"""(?P<lead>(?:(?:{SECRET_FLAG})[=\s]+
            |\b(?i:(?:\w{{0,64}}_)?(?:{_SECRET_WORD}))=|\b(?:Bearer|Basic(?=\s[\w+/=]{{12}}))\s
            |(?i:api[-_]?key|(?:auth|access|hf)[-_]token|secret|password)["']?:\s*)["']?
        |://[^\s/:@]*:(?=[^\s/@]+@)
        |https?://(?=[^\s/:@]+@)
        |(?<![\w/.-])(?=(?:sk-|ghp_|github_pat_|glpat-|hf_|gsk_|xai-|nvapi-|AIza|AKIA)[\w-]{{16}}))
    (?P<secret>(?<=[:/])[^\s/"']+(?=@)|(?<=")[^"]+(?=")|(?<=')[^']+(?=')|[^\s"']+)""",
    re.VERBOSE,
)
_REFERENCE = re.compile(r"(?:os\.environ/|\$\{?)([A-Za-z_]\w*)\}?", re.ASCII)


class Variables:
    def __init__(self) -> None:
        self.origins: dict[str, str] = {}
        """For each variable that stands for a secret, where the old file has its value."""
        self._names: dict[str, str] = {}

    def secret(self, value: str, name: str, where: str) -> str:
        """The name has a prefix, so that a provider's key in the shell cannot be taken for another host's."""
        if re.fullmatch(r"(?:Bearer )?\$\{\w+\}", value := reference(value)):
            return value
        if value not in self._names:
            variable = unused(f"STOKER_{re.sub('[^A-Z0-9]+', '_', name.upper()).strip('_')}", self.origins, "_")
            self._names[value], self.origins[variable] = variable, where
        return f"${{{self._names[value]}}}"

    def hide(self, value: Any, name: str, where: str) -> Any:
        """Any value, less what looks like a secret by its name or its form."""
        if isinstance(value, dict):
            return {key: self.hide(each, key, f"{where}.{key}") for key, each in value.items()}
        if isinstance(value, list):
            return [self.hide(each, name, where) for each in value]
        if value not in (None, "", True, False) and _SECRET_NAME.search(name):
            return self.secret(str(value), name, where)
        if not isinstance(value, str):
            return value
        return _SECRET_IN_TEXT.sub(
            lambda found: found["lead"] + self.secret(found["secret"], found["lead"][:40] or "secret", where),
            reference(value),
        )


def reference(text: str) -> str:
    """LiteLLM's `os.environ/NAME`, or a shell's `$NAME`, as Stoker writes it."""
    found = _REFERENCE.fullmatch(text)
    return f"${{{found[1]}}}" if found and (found[1].isupper() or text.startswith("os.")) else text


def names_in(text: str) -> list[str]:
    """The variables that must be set."""
    return list(dict.fromkeys(re.findall(r"(?<!\$)\$\{(\w+)\}", text)))


def unused(name: str, taken: Collection[str], joiner: str = "-") -> str:
    candidates = (name if count == 1 else f"{name}{joiner}{count}" for count in range(1, len(taken) + 2))
    return next(each for each in candidates if each not in taken)
