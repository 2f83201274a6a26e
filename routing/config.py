"""The `routes` section of the config."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator
from xxhash import xxh3_64_hexdigest

from cache.config import Section
from routing.shape import Shape

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
BuiltIn = Literal["complete", "json", "tool_calls"]
Tokens = Annotated[int, Field(ge=0)]


class When(Section):
    """Every condition that is given must hold. A list means any of its values."""

    shape: Shape | tuple[Shape, ...] | None = None
    task: str | tuple[str, ...] | None = None
    """The request's `x-stoker-task` header."""
    key: str | tuple[str, ...] | None = None
    """The name of the caller's key."""
    tools: bool | None = None
    images: bool | None = None
    min_prompt_tokens: Tokens | None = None
    max_prompt_tokens: Tokens | None = None


class Rule(Section):
    """The first matching `use` narrows the route. Every matching `local_only` applies, wherever it stands."""

    when: When = When()
    use: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    local_only: bool = False

    @model_validator(mode="after")
    def _check_it_does_something(self) -> Self:
        if self.use is None and not self.local_only:
            raise ValueError("a rule needs `use: [backends]` or `local_only: true`")
        return self


class UserCheck(Section):
    """One of `regex`, `http` and `audit`. What it says of an answer is a verdict."""

    regex: str | None = None
    """The answer's text must contain a match."""
    http: str | None = None
    """A URL that is sent the request and the answer, and replies `{"accepted": true}` or false."""
    audit: str | None = None
    """A backend that judges a share of the answers."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """Of answers, for `audit`."""
    timeout: float = 60.0

    @property
    def kind(self) -> str:
        return "http" if self.http else "audit" if self.audit else "regex"

    @property
    def host(self) -> str:
        return urlsplit(self.http or "").hostname or ""

    @model_validator(mode="after")
    def _check_it_is_one_check(self) -> Self:
        if [self.regex, self.http, self.audit].count(None) != 2:
            raise ValueError("a check is one of `regex: PATTERN`, `http: URL` and `audit: BACKEND`")
        if self.http is not None and not (self.http.startswith(("http://", "https://")) and self.host):
            raise ValueError("`http` needs a URL that starts with http:// or https://")
        try:
            re.compile(self.regex or "")
        except re.error as error:
            raise ValueError(f"`regex` is not a valid pattern: {error}") from None
        return self


class RouteConfig(Section):
    """A model name that clients ask for, and how to choose a backend for it."""

    backends: Annotated[tuple[str, ...], Field(min_length=1)]
    aliases: tuple[str, ...] = ()
    """Other model names that lead here. `*` matches anything."""
    strategy: Literal["cost", "ordered"] = "cost"
    rules: tuple[Rule, ...] = ()
    on_overflow: Literal["spill", "refuse"] = "spill"
    """For a prompt too long for the local backends: go to a larger one, or refuse so that the agent compacts."""
    rejection_cost: Dollars | None = None
    """What a rejected answer costs you. Default: ten calls to the route's dearest backend."""
    wait_cost_per_hour: Dollars = 0.0
    max_first_token: float | None = None
    max_attempts: Annotated[int, Field(ge=1)] = 4
    checks: tuple[BuiltIn | UserCheck, ...] = ("complete", "json", "tool_calls")
    """A rejected answer goes to the next backend, while that is worth its cost."""
    hold_streams: bool = False
    """Check the whole of a streamed answer before any of it goes out, so that it can be escalated."""

    @cached_property
    def gate(self) -> str:
        """Names the user's checks that every answer must pass. Evidence is kept apart for each such set."""
        gating = [
            check.regex or check.http for check in self.checks if isinstance(check, UserCheck) and not check.audit
        ]
        return xxh3_64_hexdigest(repr(gating).encode())[:8] if gating else ""
