"""What `defer_tools` saved each route, and what it would have saved where it is off."""

from __future__ import annotations

from msgspec import Struct

from gateway.ledger.tally import Tally


class DeferralFigures(Struct):
    """Savings are net, and can be negative. Dollars are of backends that are priced by the token."""

    requests: int
    """Those whose tools were deferred."""
    searches: int
    saved_tokens: int
    saved_usd: float
    deferrable_requests: int
    """Those that sent many tools while `defer_tools` was off."""
    would_save_tokens: int
    would_save_usd: float


def deferral_by_route(routes: dict[str, Tally]) -> dict[str, DeferralFigures]:
    return {
        route: DeferralFigures(
            round(tally.deferred_requests),
            round(tally.tool_searches),
            round(tally.deferred_tokens),
            tally.deferred_usd,
            round(tally.deferrable_requests),
            round(tally.deferrable_tokens),
            tally.deferrable_usd,
        )
        for route, tally in routes.items()
        if tally.deferred_requests or tally.deferrable_requests
    }
