"""Which model names a client is to ask for."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from gateway.errors import UserError
from gateway.policy import DEFAULT_ROUTE, Policy

WORKING_TIERS = ("opus", "sonnet")
BACKGROUND_TIER = "haiku"
ANY_GPT = "gpt-0"


@dataclass(frozen=True)
class Models:
    main: str
    """The route that does the work."""
    background: str
    """The route for titles and summaries."""
    tiers: dict[str, str]
    """The route for each of Claude's tiers."""
    aliased: frozenset[str]
    """The tiers whose own names lead to those routes."""
    gpt: str
    """The route for Codex's work."""
    gpt_leads_to_openai: bool = False
    """OpenAI's own names lead to that route, and it has one of OpenAI's models."""

    @property
    def keeps_claudes_names(self) -> bool:
        """Rules can then tell the tiers apart, and savings are measured against the model that was asked for."""
        return self.aliased.issuperset(WORKING_TIERS)


def any_name_in(tier: str) -> str:
    """Stands for whichever version Claude Code will ask for, so only a pattern matches it."""
    return f"claude-{tier}-0"


def choose_models(policy: Policy, usable: Collection[str], route: str | None) -> Models:
    """`usable` are the routes and backends that the key may ask for."""
    if not usable:
        raise UserError("This key may use no route. Set STOKER_API_KEY to one that may.")
    tiers = (*WORKING_TIERS, BACKGROUND_TIER)
    if route:
        if route not in usable:
            raise UserError(f"There is no route {route!r} that this key may use. Use one of: {', '.join(usable)}.")
        return Models(route, route, dict.fromkeys(tiers, route), frozenset(), route)
    aliased = {tier: found for tier in tiers if (found := policy.leads_to(any_name_in(tier)) or "") in usable}
    main = next(name for name in (DEFAULT_ROUTE, aliased.get("sonnet", ""), *usable) if name in usable)
    routes = {tier: aliased.get(tier, main) for tier in tiers}
    gpt = policy.leads_to(ANY_GPT) or ""
    has_openai = gpt in usable and any(each.model.startswith("openai/") for each in policy.resolve(gpt, None).profiles)
    return Models(main, routes[BACKGROUND_TIER], routes, frozenset(aliased), gpt if gpt in usable else main, has_openai)
