"""Patterns for model names, in aliases and rules."""

from fnmatch import fnmatchcase


def matches_name(pattern: str, name: str) -> bool:
    """`*` matches anything. No other character is special: model names hold brackets, as in `sonnet[1m]`."""
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
