"""Who votes, and who is the reference. It goes by list prices alone, so that it stays the same between requests."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from routing.config import RouteConfig
from routing.inputs import Profile
from routing.names import bare_name
from routing.price import Usage

VOTER_PRICE = 1 / 15
"""Of the reference's. The strongest backends that are this cheap vote first."""
MOST_VOTER_PRICE = 1 / 2
"""Backends up to this price fill the seats that the cheap ones leave empty."""
CONFIRMER_PRICE = 1 / 3
"""The most for a backend that is asked to confirm one of two voters that differ."""
TEXT_SEATS, TOOL_SEATS = 2, 3
_TYPICAL, _TYPICAL_SECONDS = Usage(1000, 200), 8.0


class Panel(Struct, frozen=True):
    """Who may vote on a request."""

    bench: tuple[Profile, ...] = ()
    """In order of preference. The first have the seats, and the others replace any that fail."""
    seats: int = 0
    confirmer: Profile | None = None
    """It is asked last, and counts only if it agrees with the most expensive voter.

    Were it to count with any, two weak models would too often outvote a better one.
    """
    is_named: bool = False
    """The user named the voters, so their prices may be far apart."""

    def seated(self, failed: Sequence[str] = ()) -> list[Profile]:
        """Different models, cheapest first."""
        by_model: dict[str, Profile] = {}
        for profile in self.bench:
            if profile.name not in failed:
                by_model.setdefault(model_of(profile), profile)
        weakest_first = list(by_model.values())[: self.seats][::-1]
        return sorted(weakest_first, key=list_price)

    def in_turn(self, failed: Sequence[str] = ()) -> list[Profile]:
        """The order of asking. Where all cost little, the two strongest go first, and the weakest only breaks a tie."""
        seated = self.seated(failed)
        return seated if self.is_named else seated[-2:] + seated[:-2]


def model_of(profile: Profile) -> str:
    """One model asked twice repeats its mistakes, whoever serves it."""
    return bare_name(profile.model)


def list_price(profile: Profile) -> float:
    """Of a typical request. An engine whose time has been given no price is free."""
    return 0.0 if profile.price.is_guessed else profile.price.cost_usd(_TYPICAL, _TYPICAL_SECONDS)


def strongest_first(profiles: Sequence[Profile]) -> list[Profile]:
    """The more expensive is taken for the stronger, and at one price, the one that is listed later."""
    return sorted(profiles, key=lambda profile: (list_price(profile), not profile.local))[::-1]


def reference_of(route: RouteConfig, profiles: Sequence[Profile]) -> Profile:
    """By default the most expensive that is not named as a voter."""
    if route.reference:
        return next(profile for profile in profiles if profile.name == route.reference)
    return strongest_first([each for each in profiles if each.name not in (route.voters or ())] or profiles)[0]


def panel_of(route: RouteConfig, reference: Profile, able: Sequence[Profile], has_tools: bool) -> Panel:
    """`able` are the backends that can and may serve the request, as the route lists them."""
    others = strongest_first([profile for profile in able if profile.name != reference.name])
    if route.voters:
        return Panel(
            tuple(profile for profile in others if profile.name in route.voters), len(route.voters), is_named=True
        )
    price, seats = list_price(reference), TOOL_SEATS if has_tools else TEXT_SEATS
    others = [profile for profile in others if model_of(profile) != model_of(reference)]
    cheap = [profile for profile in others if list_price(profile) <= VOTER_PRICE * price]
    dearer = [each for each in others[::-1] if VOTER_PRICE * price < list_price(each) <= MOST_VOTER_PRICE * price]
    panel = Panel((*cheap, *dearer), max(min(len(set(map(model_of, cheap))), seats), TEXT_SEATS))
    models = set(map(model_of, panel.seated()))
    spare = (each for each in dearer if model_of(each) not in models and list_price(each) <= CONFIRMER_PRICE * price)
    return Panel(panel.bench, panel.seats, next(spare, None) if panel.seats < TOOL_SEATS else None)
