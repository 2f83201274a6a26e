"""The `routes` section of the config."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cache.config import Section
from routing.shape import Shape

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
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
