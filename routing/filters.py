"""Which backends can and may serve a request."""

from __future__ import annotations

from collections.abc import Sequence

from routing.config import RouteConfig, When
from routing.decision import Exclusion, Ground, Objection
from routing.inputs import Demand, Offer

BENEFIT_OF_DOUBT = 1.25
"""Token counts are estimates, so an engine that refuses what is too long is left to judge the close cases."""
MAY_TRUNCATE = ("openai-compatible", "llama-cpp-python")


def sift(route: RouteConfig, demand: Demand, offers: Sequence[Offer]) -> tuple[list[Offer], list[Exclusion]]:
    """Split offers into those that are left, in the order the user listed them, and the reasons against the rest."""
    use = next((rule.use for rule in route.rules if rule.use and matches(rule.when, demand)), None)
    local_only = must_stay_local(route, demand)

    left, excluded = [], []
    for offer in offers:
        if objection := _objection(offer, demand, use, local_only):
            excluded.append(Exclusion(offer.profile.name, *objection))
        else:
            left.append(offer)
    if use:
        left.sort(key=lambda offer: use.index(offer.profile.name))

    def drop(unwanted: list[Offer], ground: Ground, reason: str) -> None:
        for offer in unwanted:
            left.remove(offer)
            excluded.append(Exclusion(offer.profile.name, ground, reason))

    if demand.service != "chat":
        # Judged over the whole route: an outage or a rule must not change the space that vectors lie in.
        models = _models_for(demand, offers)
        if len(models) > 1:
            reason = f"the route has several {demand.service} models, whose results cannot be mixed: name one backend"
            drop(list(left), "service", reason)
        drop([offer for offer in left if offer.profile.model not in models], "service", "it is not for this service")
    if route.on_overflow == "refuse" and _overflows_locally(offers, left, excluded):
        drop(list(left), "context", "the prompt fits no local backend, and on_overflow is refuse")
    # A backend that keeps failing is still tried when nothing else is left, unless it asked for the pause itself.
    has_healthy = any(not offer.unavailable_seconds for offer in left)
    for offer in [offer for offer in left if offer.unavailable_seconds and (has_healthy or offer.rate_limited)]:
        state = "rate limited" if offer.rate_limited else "down"
        drop([offer], "health", f"it is {state} for another {offer.unavailable_seconds:.0f} s")
    return left, excluded


def must_stay_local(route: RouteConfig, demand: Demand) -> bool:
    return demand.local_only or any(rule.local_only and matches(rule.when, demand) for rule in route.rules)


def matches(when: When, demand: Demand) -> bool:
    return (
        _is_among(demand.shape, when.shape)
        and _is_among(demand.task, when.task)
        and _is_among(demand.key, when.key)
        and when.tools in (None, demand.tools)
        and when.images in (None, demand.images)
        and (when.min_prompt_tokens is None or demand.prompt_tokens >= when.min_prompt_tokens)
        and (when.max_prompt_tokens is None or demand.prompt_tokens <= when.max_prompt_tokens)
    )


def _is_among(value: str | None, wanted: str | tuple[str, ...] | None) -> bool:
    return wanted is None or (value == wanted if isinstance(wanted, str) else value in wanted)


def _objection(offer: Offer, demand: Demand, use: tuple[str, ...] | None, local_only: bool) -> Objection | None:
    profile = offer.profile
    if use and profile.name not in use:
        return "rule", f"a rule sends this request to {', '.join(use)}"
    if local_only and not profile.local:
        return "privacy", "the request must stay local"
    if offer.serves not in (None, demand.service):
        return "service", f"it serves {offer.serves}, not {demand.service}"
    if offer.objection:
        return offer.objection
    if demand.tools and offer.tools is False:
        return "tools", "it cannot call tools"
    if demand.images and offer.images is False:
        return "images", "it cannot see images"
    if offer.context and demand.service == "chat":
        doubt = 1 if profile.engine in MAY_TRUNCATE else BENEFIT_OF_DOUBT
        if offer.prompt_tokens > offer.context * doubt:
            return "context", f"about {offer.prompt_tokens} tokens exceed its context of {offer.context}"
    if profile.is_billed and offer.budget_left_usd is not None and offer.budget_left_usd <= 0:
        return "budget", "the budget is spent"
    return None


def _models_for(demand: Demand, offers: Sequence[Offer]) -> set[str]:
    """The models known to give this service, or failing those, the ones that might."""
    known = {offer.profile.model for offer in offers if offer.serves == demand.service}
    return known or {offer.profile.model for offer in offers if offer.serves is None}


def _overflows_locally(offers: Sequence[Offer], left: list[Offer], excluded: list[Exclusion]) -> bool:
    too_small = {exclusion.backend for exclusion in excluded if exclusion.ground == "context"}
    return not any(offer.profile.local for offer in left) and any(
        offer.profile.local and offer.profile.name in too_small for offer in offers
    )
