"""`stoker check`."""

from __future__ import annotations

from datetime import date
from pathlib import Path

from backends.cloud.account import Account
from gateway.commands.settings import DEFAULT_PATH, load
from gateway.policy import Policy
from routing.price import DEFAULT_PER_HOUR, Price


def run(given: Path | None) -> None:
    policy = Policy(load(given or DEFAULT_PATH))
    print("The config is valid.")
    for profile in policy.profiles.values():
        place = "local" if profile.local else "remote"
        engine = policy.config.backends[profile.name].engine
        print(f"  backend {profile.name}: {profile.model} on {engine}, {place}, {_price(profile.price)}")
    for name, destination in policy.routes.items():
        print(f"  route {name}: {', '.join(destination.route.backends)}; strategy {destination.route.strategy}")
    for budget in policy.budgets_seen_by(None):
        print(f"  {budget}{', by default' if budget.key is None and policy.has_default_budget else ''}")
    for name, backend in policy.config.backends.items():
        for lack in Account.of(backend).lacks() if backend.is_cloud else ():
            print(f"Warning: backend {name}: {lack}.")
    for notice in policy.notices(date.today()):
        print(notice)


def _price(price: Price) -> str:
    if not price.tiers:
        return f"${DEFAULT_PER_HOUR if price.per_hour is None else price.per_hour:g} an hour"
    rates = price.tiers[0]
    return f"${rates.input:g} in, ${rates.cache_read:g} cached, ${rates.output:g} out per million tokens"
