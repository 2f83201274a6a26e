"""What a recorded attempt comes to at a backend's token prices: as it is served, and again in a replay."""

from __future__ import annotations

from gateway.config.prices import listed_price
from gateway.ledger.record import AttemptRecord, copy_as
from routing.bill import Bill, Extras, bill
from routing.inputs import Profile
from routing.price import Price, Usage


def bill_for(profile: Profile, attempt: AttemptRecord, at: float) -> Bill:
    def price_of(model: str) -> Price | None:
        provider, _, name = profile.model.rpartition("/")
        return profile.price if model == name else listed_price(f"{provider}/{model}") or listed_price(model)

    return bill(profile.price, copy_as(Usage, attempt.usage), copy_as(Extras, attempt.extras or Extras()), at, price_of)
