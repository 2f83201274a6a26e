"""What agreement has delivered on each route that has `strategy: agree`."""

from __future__ import annotations

from msgspec import Struct

from gateway.ledger.tally import Tally


class AgreementFigures(Struct):
    """Of the requests that were answered."""

    requests: int
    voted: int
    """Voters were asked. The rest went straight to the reference."""
    agreed: int
    """Voters agreed, whether or not an audit followed."""
    agreed_share: float
    """Of `requests`."""
    audits: int
    audits_matched: int
    match_rate: float | None
    """How often served answers match the reference's, its own included. Null until an audit speaks for the voters'."""
    match_interval: tuple[float, float] | None
    """At 95%."""
    unconfirmed: int
    """Served while the reference could not be asked. The match rate says nothing of these."""
    cost_usd: float
    """Voters and audits included."""
    reference_usd: float
    """The same tokens on the reference alone."""
    saving_usd: float


def agreement_by_route(routes: dict[str, Tally]) -> dict[str, AgreementFigures]:
    return {route: agreement_figures(tally) for route, tally in routes.items() if tally.agreement_requests}


def agreement_figures(tally: Tally) -> AgreementFigures:
    match, agreed = tally.match, tally.agreed + tally.audits
    return AgreementFigures(
        requests=round(tally.agreement_requests),
        voted=round(tally.voted),
        agreed=round(agreed),
        agreed_share=agreed / tally.agreement_requests,
        audits=round(tally.audits),
        audits_matched=round(tally.audits_matched),
        match_rate=match.rate if match else None,
        match_interval=(match.low, match.high) if match else None,
        unconfirmed=round(tally.unconfirmed),
        cost_usd=tally.agreement_cost_usd,
        reference_usd=tally.reference_usd,
        saving_usd=tally.reference_usd - tally.agreement_cost_usd,
    )
