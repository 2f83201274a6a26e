"""What is wrong with a config, where, and what to do about it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from gateway.errors import UserError

Where = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

MAX_PROBLEMS_SHOWN = 100


@dataclass(frozen=True)
class Problem:
    line: int
    where: Where
    text: str
    """What is wrong, then a suggestion."""

    def __str__(self) -> str:
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.where)
        told = f"{self.line}: {where.removeprefix('.') or 'config'}: {self.text}"
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in told)


class ConfigError(UserError):
    """One line for each problem, as `file:line: where: what. Suggestion`. Safe to log: it holds no secret."""

    def __init__(self, path: Path, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.line)
        lines = [f"{path}:{problem}" for problem in self.problems[:MAX_PROBLEMS_SHOWN]]
        if len(self.problems) > MAX_PROBLEMS_SHOWN:
            lines.append(f"… and {len(self.problems) - MAX_PROBLEMS_SHOWN} more")
        super().__init__("\n".join(lines))


def closest(word: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    names = list(known)
    if match := closest(word, names):
        return f"Did you mean `{match}`?"
    return f"Choose from: {', '.join(names)}" if names else "None is defined"
