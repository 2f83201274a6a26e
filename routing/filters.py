"""Which backends can and may serve a request."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from routing.config import RouteConfig, When
from routing.decision import Exclusion, ExclusionKind, ExclusionReason
from routing.inputs import BackendSnapshot, RequestFeatures
from routing.names import matches_name

ESTIMATE_MARGIN = 1.25
"""Token counts are estimates, so an engine that refuses what is too long is left to judge the close cases."""
REFUSAL_MARGIN = 1.5
"""The same, when the request would otherwise be refused."""


def filter_backends(
    route: RouteConfig, features: RequestFeatures, snapshots: Sequence[BackendSnapshot]
) -> tuple[list[BackendSnapshot], list[Exclusion]]:
    """Split backends into those that are left, in the order the user listed them, and the reasons against the rest."""
    left, excluded = _filter(route, features, snapshots, ESTIMATE_MARGIN)
    return (left, excluded) if left else _filter(route, features, snapshots, REFUSAL_MARGIN)


def _filter(
    route: RouteConfig, features: RequestFeatures, snapshots: Sequence[BackendSnapshot], margin: float
) -> tuple[list[BackendSnapshot], list[Exclusion]]:
    use = next((rule.use for rule in route.rules if rule.use and matches(rule.when, features)), None)
    local_only = must_stay_local(route, features)

    if features.images_are_past and not any(_may_see(snapshot, use, local_only) for snapshot in snapshots):
        features = replace(features, images=False)  # a note will stand in, or the conversation could never go on

    left, excluded = [], []
    for snapshot in snapshots:
        if exclusion := _exclusion(snapshot, features, use, local_only, margin):
            excluded.append(Exclusion(snapshot.profile.name, *exclusion))
        else:
            left.append(snapshot)
    if use:
        left.sort(key=lambda snapshot: use.index(snapshot.profile.name))

    def drop(unwanted: list[BackendSnapshot], kind: ExclusionKind, reason: str) -> None:
        for snapshot in unwanted:
            left.remove(snapshot)
            excluded.append(Exclusion(snapshot.profile.name, kind, reason))

    if features.service != "chat":
        # Judged over the whole route: an outage or a rule must not change the space that vectors lie in.
        models = _models_for(features, snapshots)
        if len(models) > 1:
            reason = f"the route has several {features.service} models, whose results cannot be mixed: name one backend"
            drop(list(left), "service", reason)
        others = [snapshot for snapshot in left if snapshot.profile.model not in models]
        drop(others, "service", "it is not for this service")
    if route.on_overflow == "refuse" and _overflows_locally(snapshots, left, excluded):
        drop(list(left), "context", "the prompt fits no local backend, and on_overflow is refuse")
    if features.pinned:
        left = [snapshot for snapshot in left if snapshot.profile.name == features.pinned]
        excluded = [exclusion for exclusion in excluded if exclusion.backend == features.pinned]
    # A backend that keeps failing is still tried when nothing else is left, unless it asked for the pause itself.
    has_healthy = any(not snapshot.unavailable_seconds for snapshot in left)
    for snapshot in list(left):
        if snapshot.unavailable_seconds and (has_healthy or snapshot.rate_limited):
            state = "rate limited" if snapshot.rate_limited else "down"
            drop([snapshot], "health", f"it is {state} for another {snapshot.unavailable_seconds:.0f} s")
    return left, excluded


def must_stay_local(route: RouteConfig, features: RequestFeatures) -> bool:
    return features.local_only or any(rule.local_only and matches(rule.when, features) for rule in route.rules)


def matches(when: When, features: RequestFeatures) -> bool:
    return (
        _is_among(features.shape, when.shape)
        and _is_among(features.task, when.task)
        and _is_among(features.key, when.key)
        and _is_among(features.effort, when.effort)
        and (when.model is None or any(matches_name(each, features.requested_model or "") for each in _all(when.model)))
        and when.tools in (None, features.tools)
        and when.images in (None, features.images)
        and (when.min_prompt_tokens is None or features.prompt_tokens >= when.min_prompt_tokens)
        and (when.max_prompt_tokens is None or features.prompt_tokens <= when.max_prompt_tokens)
    )


def _is_among(value: str | None, wanted: str | tuple[str, ...] | None) -> bool:
    return wanted is None or value in _all(wanted)


def _all(wanted: str | tuple[str, ...]) -> tuple[str, ...]:
    return (wanted,) if isinstance(wanted, str) else wanted


def _exclusion(
    snapshot: BackendSnapshot, features: RequestFeatures, use: tuple[str, ...] | None, local_only: bool, margin: float
) -> ExclusionReason | None:
    profile = snapshot.profile
    if use and profile.name not in use:
        others = f" and {len(use) - 5} more" if len(use) > 5 else ""
        return ExclusionReason("rule", f"a rule sends this request to {', '.join(use[:5])}{others}")
    if local_only and not profile.local:
        return ExclusionReason("privacy", "the request must stay local")
    if snapshot.serves not in (None, features.service):
        return ExclusionReason("service", f"it serves {snapshot.serves}, not {features.service}")
    if snapshot.exclusion:
        return snapshot.exclusion
    if features.tools and snapshot.tools is False:
        return ExclusionReason("tools", "it cannot call tools")
    if features.images and snapshot.images is False:
        return ExclusionReason("images", "it cannot see images")
    if snapshot.context and features.service == "chat":
        most_tokens = snapshot.context * (1 if profile.traits.cuts_long_prompts else margin)
        if snapshot.prompt_tokens > most_tokens:
            return ExclusionReason(
                "context", f"about {snapshot.prompt_tokens} tokens exceed its context of {snapshot.context}"
            )
    if profile.is_billed and snapshot.budget_left_usd is not None and snapshot.budget_left_usd <= 0:
        return ExclusionReason("budget", "the budget is spent")
    return None


def _may_see(snapshot: BackendSnapshot, use: tuple[str, ...] | None, local_only: bool) -> bool:
    is_allowed = (not use or snapshot.profile.name in use) and (snapshot.profile.local or not local_only)
    return is_allowed and snapshot.serves in (None, "chat") and snapshot.images is not False


def _models_for(features: RequestFeatures, snapshots: Sequence[BackendSnapshot]) -> set[str]:
    """The models known to give this service, or failing those, the ones that might."""
    known = {snapshot.profile.model for snapshot in snapshots if snapshot.serves == features.service}
    return known or {snapshot.profile.model for snapshot in snapshots if snapshot.serves is None}


def _overflows_locally(
    snapshots: Sequence[BackendSnapshot], left: list[BackendSnapshot], excluded: list[Exclusion]
) -> bool:
    too_small = {exclusion.backend for exclusion in excluded if exclusion.kind == "context"}
    return not any(snapshot.profile.local for snapshot in left) and any(
        snapshot.profile.local and snapshot.profile.name in too_small for snapshot in snapshots
    )
