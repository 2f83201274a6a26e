"""Model names: the patterns of aliases and rules, and the backends that a client's name stands for."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import lru_cache

from routing.inputs import Profile

_TAG = re.compile(r"\[\w+]$")
_RESELLERS_MARKS = re.compile(r"^.*/(?:[a-z-]+\.)*|-v\d+:\d+$")
_VERSION = re.compile(r"-(?:\d{8}|\d{4}-\d\d-\d\d|latest)$")


def matches_name(pattern: str, name: str) -> bool:
    """`*` matches anything. No other character is special: model names hold brackets, as in `sonnet[1m]`."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def without_tag(model: str) -> str:
    return _TAG.sub("", model)


def named(profiles: Collection[Profile], model: str | None) -> list[Profile]:
    """The backends whose model a client's `model` names most closely.

    A name may lack its provider or its date, or have a tag like `[1m]`. A reseller's name for a model is that model's.
    """
    if not model:
        return []
    asked = without_tag(model)
    bare = bare_name(asked)
    undated = _VERSION.sub("", bare)
    remote = [(each, bare_name(each.model)) for each in profiles if each.traits.is_cloud or not each.local]
    return (
        [each for each in profiles if each.model in (model, asked)]
        or [each for each, name in remote if name == bare]
        or [each for each, name in remote if name == undated or _VERSION.sub("", name) == bare]
        or [each for each in profiles if each.model == _VERSION.sub("", asked)]
    )


@lru_cache(maxsize=1024)
def bare_name(model: str) -> str:
    """`bedrock/us.anthropic.claude-opus-4-5-v1:0` and `openrouter/anthropic/claude-opus-4.5` come to the same."""
    return _RESELLERS_MARKS.sub("", model.lower()).replace(".", "-").replace("@", "-")
