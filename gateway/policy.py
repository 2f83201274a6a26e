"""A config made ready for serving: prices found, names resolved, defaults filled in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from msgspec.structs import replace

from backends.cloud.price_table import listing
from backends.config import BackendConfig
from cache.rules import ENGINE, Rules, provider_rules
from gateway.access import Access
from gateway.config.model import BudgetConfig, Config, KeyConfig, Route
from gateway.config.prices import price_of
from gateway.failures import Failure
from gateway.ledger.periods import Budget
from routing.inputs import EngineTraits, Profile
from routing.names import matches_name, named

DEFAULT_ROUTE = "auto"
DEFAULT_BUDGET = BudgetConfig(usd=10, per="day")
MAX_MODEL_NAME_CHARS = 256


@dataclass(frozen=True, slots=True)
class Destination:
    """What the `model` in a request stands for: a route, or a backend as a route of one."""

    name: str
    route: Route
    profiles: tuple[Profile, ...]


class Policy:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.access = Access(config.keys, config.server.cors)
        self.profiles = {
            name: Profile(
                name,
                traits_of(backend),
                backend.model or name,
                backend.is_local,
                price_of(backend),
                backend.prior_acceptance,
            )
            for name, backend in config.backends.items()
        }
        self.cache_rules = {name: _cache_rules(config.backends[name], each) for name, each in self.profiles.items()}
        routes: dict[str, Route] = {**config.routes} or {DEFAULT_ROUTE: Route(backends=tuple(config.backends))}
        self.routes = {name: self._destination(name, route) for name, route in routes.items()}
        self._names = self.routes | {
            name: self._destination(name, Route(backends=(name,))) for name in config.backends if name not in routes
        }
        aliases = [(alias, self.routes[name]) for name, route in routes.items() for alias in route.aliases]
        # An exact alias beats a pattern, and a pattern with more letters one with fewer, wherever they stand.
        self._aliases = sorted(aliases, key=lambda pair: ("*" in pair[0], -len(pair[0].replace("*", ""))))
        self._by_other_name = lru_cache(maxsize=1024)(self._by_alias_or_model)

        self.has_default_budget = config.budget is None and any(map(_mixes_local_and_paid, self.routes.values()))
        overall = DEFAULT_BUDGET if self.has_default_budget else config.budget
        self._overall = (Budget(None, overall.usd, overall.per),) if isinstance(overall, BudgetConfig) else ()

    def notices(self, today: date) -> Iterator[str]:
        """What a user should know of a valid config."""
        paid = [profile for profile in self.profiles.values() if profile.is_billed]
        if self.has_default_budget:
            capped = f"Paid backends are capped at ${DEFAULT_BUDGET.usd:g} a day, as no `budget` is set."
            yield f"{capped} Set your own, or `budget: none`."
        elif paid and not all(map(self.budgets_for, self.config.keys or [None])):
            yield "Nothing caps what is spent on paid backends. To cap it, set `budget: {usd: 10, per: day}`."
        for profile in paid:
            if (listed := listing(profile.model)) and listed.retired_on and listed.retired_on <= today.isoformat():
                successor = f" Its successor is {listed.successor}." if listed.successor else ""
                yield f"{profile.name}: {profile.model} passed its deprecation date on {listed.retired_on}.{successor}"

    def destinations(self, key: KeyConfig | None) -> list[Destination]:
        return [to for to in self._names.values() if _may_use(key, to)]

    def resolve(self, model: str | None, key: KeyConfig | None) -> Destination:
        name = (model or "")[:MAX_MODEL_NAME_CHARS]
        found = self._names.get(name) or self._by_other_name(name, key.routes if key else None)
        if found and _may_use(key, found):
            return found
        choices = ", ".join(destination.name for destination in self.destinations(key)) or "nothing"
        if found:
            raise Failure("forbidden", f"This key may not use {found.name!r}. It may use: {choices}.")
        if not model:
            raise Failure("invalid_request", f"`model` is required. Use one of: {choices}.")
        raise Failure("model_not_found", f"There is no model {name!r}. Use one of: {choices}.")

    def leads_to(self, model: str | None) -> str | None:
        """The name of the route or backend that this model name stands for, if there is one."""
        try:
            return self.resolve(model, None).name
        except Failure:
            return None

    def default(self, name: str, key: KeyConfig | None) -> Destination:
        """For a request without a model: what has this name or alias, or else `auto`, or else the first route."""
        choices = (self._names.get(name), self._by_alias(name), self.routes.get(DEFAULT_ROUTE), *self._names.values())
        return next((to for to in choices if to and _may_use(key, to)), None) or self.resolve(None, key)

    def budgets_for(self, key: KeyConfig | None) -> tuple[Budget, ...]:
        if key and key.budget:
            return (Budget(key.name, key.budget.usd, key.budget.per), *self._overall)
        return self._overall

    def budgets_seen_by(self, key: KeyConfig | None) -> list[Budget]:
        keys = self.config.keys if key is None or key.admin else (key,)
        return list(dict.fromkeys(budget for each in (None, *keys) for budget in self.budgets_for(each)))

    def _by_alias(self, name: str) -> Destination | None:
        return next((to for alias, to in self._aliases if matches_name(alias, name)), None)

    def _by_alias_or_model(self, name: str, usable: tuple[str, ...] | None) -> Destination | None:
        """After aliases, the backend that has this model. Without `routes`, any other name leads to the default."""
        if aliased := self._by_alias(name):
            return aliased
        backends = [self._names[each.name] for each in named(self.profiles.values(), name)]
        allowed = [each for each in backends if usable is None or each.name in usable]
        if self.config.routes:
            return next(iter(allowed or backends), None)
        return allowed[0] if len(allowed) == 1 else self.routes[DEFAULT_ROUTE]

    def _destination(self, name: str, route: Route) -> Destination:
        return Destination(name, route, tuple(self.profiles[backend] for backend in route.backends))


CurrentPolicy = Callable[[], Policy]
"""Gives the policy that is in force, which a reload replaces."""


def _may_use(key: KeyConfig | None, destination: Destination) -> bool:
    return key is None or key.routes is None or destination.name in key.routes


def _mixes_local_and_paid(destination: Destination) -> bool:
    profiles = destination.profiles
    return any(profile.local for profile in profiles) and any(profile.is_billed for profile in profiles)


def traits_of(backend: BackendConfig) -> EngineTraits:
    engine = backend.known_engine
    return EngineTraits(False, engine.cuts_long_prompts, engine.best_for) if engine else EngineTraits(is_cloud=True)


def _cache_rules(backend: BackendConfig, profile: Profile) -> Rules:
    if engine := backend.known_engine:
        rules = replace(ENGINE, rebuilds_tools=engine.rebuilds_tools)
    else:
        listed = listing(profile.model)
        charges_writes = bool(listed and listed.cache_write and listed.cache_write > listed.input)
        rules = provider_rules(profile.model, charges_writes, listed.cache_min_tokens if listed else None)
    return replace(rules, lifetime_seconds=backend.cache_lifetime or rules.lifetime_seconds)
