"""The `routes` section of the config."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from msgspec import Struct
from pydantic import Field, field_validator, model_validator

from cache.config import PolicySection
from routing.shape import Shape

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Tokens = Annotated[int, Field(ge=0)]


class When(PolicySection):
    """Every condition that is given must hold. A list means any of its values."""

    shape: Shape | tuple[Shape, ...] | None = None
    task: str | tuple[str, ...] | None = None
    """The request's `x-stoker-task` header."""
    key: str | tuple[str, ...] | None = None
    """The name of the caller's key."""
    model: str | tuple[str, ...] | None = None
    """The name that the client asked for. `*` matches anything."""
    effort: str | tuple[str, ...] | None = None
    """The reasoning effort that the client asked for, such as `high`."""
    tools: bool | None = None
    images: bool | None = None
    min_prompt_tokens: Tokens | None = None
    max_prompt_tokens: Tokens | None = None


class Rule(PolicySection):
    """The first matching `use` narrows the route. Every matching `local_only` applies, wherever it stands."""

    when: When = When()
    use: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    local_only: bool = False

    @model_validator(mode="after")
    def _check_it_does_something(self) -> Self:
        if self.use is None and not self.local_only:
            raise ValueError("a rule needs `use: [backends]` or `local_only: true`")
        return self


class CheckSet(Struct, frozen=True):
    """What routing needs to know of a route's checks. The checks themselves are in `gateway/checks`."""

    id: str = ""
    """Stands for the user's own checks that every answer must pass. Evidence is kept apart for each such set."""
    has_checks: bool = False
    judges_tool_calls: bool = False
    """At least one of them can reject an answer that is a tool call."""
    has_verdicts_only_on_text: bool = False
    """One of the user's own never looks at a tool call, so all that it rejects is text."""
    judges: tuple[str, ...] = ()
    """The backends that audit a share of the others' answers."""


class RouteConfig(PolicySection):
    """A model name that clients ask for, and how to choose a backend for it."""

    backends: Annotated[tuple[str, ...], Field(min_length=1)]
    aliases: tuple[str, ...] = ()
    """Other model names that lead here. `*` matches anything."""
    strategy: Literal["cost", "ordered", "agree"] = "cost"
    reference: str | None = None
    """With `strategy: agree`, the backend that answers unless two voters agree. Default: the most expensive."""
    voters: tuple[str, ...] | None = None
    """With `strategy: agree`, the backends that are asked, cheapest first, until two agree. Default: by price."""
    min_match: float | None = None
    """With `strategy: agree`, the share of answers that must match the reference's, such as 0.95."""
    rules: tuple[Rule, ...] = ()
    on_overflow: Literal["spill", "refuse"] = "spill"
    """For a prompt too long for the local backends: go to a larger one, or refuse so that the agent compacts."""
    rejection_cost: Dollars | None = None
    """What a rejected answer costs you. Default: ten calls to the route's most expensive backend."""
    min_acceptance: float | None = None
    """The share of answers that must be right, such as 0.95. The route then takes the cheapest plan that meets it."""
    wait_cost_per_hour: Dollars = 0.0
    max_first_token: float | None = None
    max_attempts: Annotated[int, Field(ge=1)] = 4
    hold_streams: bool = False
    """Check the whole of a streamed answer before any of it goes out, so that it can be escalated."""
    defer_tools: bool = False
    """Of a long list of tools, show the model the few that fit, and let it search for the rest."""

    @field_validator("min_acceptance", "min_match", mode="before")
    @classmethod
    def _check_it_is_a_share(cls, given: object) -> object:
        try:
            number = float(str(given).removesuffix("%"))
        except ValueError:
            return given
        if 1 < number < 100:
            raise ValueError(f"it is a share between 0 and 1: for {number:g}%, write {number / 100:g}")
        if not 0 < number < 1:
            raise ValueError("it must be above 0 and below 1, such as 0.95: no number of verdicts proves 100%")
        return given

    @model_validator(mode="after")
    def _check_the_target_has_a_meaning(self) -> Self:
        if self.min_acceptance is not None and self.rejection_cost is not None:
            raise ValueError("`min_acceptance` and `rejection_cost` both say how much quality to buy: keep one")
        return self

    @model_validator(mode="after")
    def _check_agreement(self) -> Self:
        if self.strategy != "agree":
            if given := [name for name in ("reference", "voters", "min_match") if getattr(self, name) is not None]:
                raise ValueError(f"`{given[0]}` applies only to `strategy: agree`. Add that, or remove it")
        elif self.min_acceptance is not None:
            raise ValueError("`strategy: agree` has no verdicts of yours to hold `min_acceptance` to: use `min_match`")
        return self

    @property
    def check_set(self) -> CheckSet:
        """The gateway's subclass, which has the `checks` setting, overrides this."""
        return CheckSet()
