"""Whether a rejected answer can be taken back and replaced. It is decided here once, and the relay obeys."""

from __future__ import annotations

from routing.config import RouteConfig
from routing.decision import StreamHold
from routing.inputs import RequestFeatures


def stream_hold(route: RouteConfig, features: RequestFeatures, is_local: bool, has_next: bool) -> StreamHold:
    """A client cannot act on half a tool call, so holding a local model's calls costs it no time."""
    checks = route.check_set
    if route.hold_streams and checks.has_checks:
        return "everything"
    return "tool_calls" if has_next and is_local and features.tools and checks.judges_tool_calls else "nothing"


def can_withdraw(route: RouteConfig, features: RequestFeatures, hold: StreamHold) -> bool:
    """Whether the answers that this route's checks reject will usually not have reached the client."""
    if not features.stream or hold == "everything":
        return route.check_set.has_checks
    return hold == "tool_calls" and not route.check_set.has_verdicts_only_on_text
