"""What `launch` knows of a coding agent, and what it tells one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gateway.commands.launch.models import Models

RUN_HEADER = "x-stoker-run"
KEY_VARIABLE = "STOKER_API_KEY"
PROVIDER = "stoker-launch"
"""Clients merge providers of one name, and the user's own settings may well have a `stoker`."""

Environment = Mapping[str, str]


@dataclass(frozen=True)
class Connection:
    url: str
    key: str = field(repr=False)
    run_id: str
    models: Models
    context: int | None
    """In tokens, if any backend has told."""


@dataclass(frozen=True)
class Invocation:
    arguments: list[str]
    """They go before the user's own. Anyone on the machine can read them, so the key is never among them."""
    environment: Environment = field(repr=False)


@dataclass(frozen=True)
class Client:
    title: str
    package: str
    """On npm."""
    first_prompt_tokens: int
    """Its instructions and tools, roughly, before the user has added any."""
    invocation: Callable[[Connection, Environment], Invocation]
    working_names: Callable[[Models], list[str]]
    """Model names that are routed as its work will be."""


def output_tokens(context: int) -> int:
    """Clients keep this much of the context free for an answer. Their own defaults would fill a small one."""
    return min(max(context // 8, 1), 32_000)
