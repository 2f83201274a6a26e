"""Mistakes that show only when settings are read together. Each check yields where the mistake is, and what it is."""

from __future__ import annotations

import os.path
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from pathlib import Path

from backends.cloud.account import Account
from backends.cloud.apis import native_providers
from backends.cloud.options import fault_in_option
from backends.cloud.price_table import providers
from backends.http.base_url import is_loopback
from gateway.config.errors import Where, suggestion
from gateway.config.model import Config
from gateway.config.origins import is_any_site
from gateway.config.prices import NoPriceError, price_of
from routing.names import bare_name

Findings = Iterator[tuple[Where, str]]
Quote = Callable[[Where], str]

_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/@+-]{0,127}")
_LAUNCH_SETTINGS = ("args", "env", "binary", "python", "chat_template", "vram", "idle_unload")
_PATH_SETTINGS = ("model", "chat_template", "binary", "python")


def cross_check(config: Config, quote: Quote) -> Findings:
    yield from _names(config)
    yield from _exposure(config)
    yield from _secrets(config)
    yield from _keys(config, quote)
    yield from _launching(config, quote)
    yield from _options(config)
    yield from _prices(config)
    yield from _routes(config, quote)
    yield from _rules(config, quote)
    yield from _voting(config, quote)


def _names(config: Config) -> Findings:
    names: list[tuple[Where, str]] = [(("backends", name), name) for name in config.backends]
    names += [(("routes", name), name) for name in config.routes]
    for where, name in names:
        if not _SAFE_NAME.fullmatch(name):
            yield where, "this name is not safe in a header or label. Use up to 128 of A-Z a-z 0-9 . _ : / @ + -"
    for index, key in enumerate(config.keys):  # Often a person's name, and never sent in a header.
        if not re.fullmatch(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,128}", key.name):
            yield ("keys", index, "name"), "this name is not safe in a label. Use up to 128 printable characters"
    for name in _route_names(config):
        if name in config.backends:
            where = ("routes" if config.routes else "backends", name)
            yield where, f"`{name}` is both a route and a backend, and a request names either. Rename one"


def _exposure(config: Config) -> Findings:
    if not config.keys and not is_loopback(config.server.host):
        yield ("server", "host"), "other machines could use this address without a key. Add `keys`, or use 127.0.0.1"
    for index, origin in enumerate(config.server.cors):
        if not config.keys and is_any_site(origin):
            yield ("server", "cors", index), "any site that you visit could use Stoker. Add `keys`, or name the sites"
    if config.database is not None and not config.database.get_secret_value().startswith(
        ("postgresql://", "sqlite://")
    ):
        yield ("database",), "this is not a database that Stoker can use. Start it with postgresql:// or sqlite://"


def _secrets(config: Config) -> Findings:
    for name, backend in config.backends.items():
        if backend.api_key and not re.fullmatch("[ -~]+", backend.api_key.get_secret_value()):
            yield ("backends", name, "api_key"), "this cannot be sent in a header. Use printable ASCII on one line"
    for index, key in enumerate(config.keys):
        if not key.key.get_secret_value().strip():
            yield ("keys", index, "key"), "the key is empty. Make one with `openssl rand -hex 32`"
        elif not re.fullmatch("[!-~]+", key.key.get_secret_value()):
            yield ("keys", index, "key"), "this cannot be sent as a bearer token. Use printable ASCII with no spaces"


def _keys(config: Config, quote: Quote) -> Findings:
    known = [*_route_names(config), *config.backends]
    first_by_name: dict[str, int] = {}
    first_by_secret: dict[str, int] = {}
    for index, key in enumerate(config.keys):
        if (first := first_by_name.setdefault(key.name, index)) != index:
            yield ("keys", index, "name"), f"keys[{first}] has the same name. Give each key its own"
        if (first := first_by_secret.setdefault(key.key.get_secret_value(), index)) != index:
            yield ("keys", index, "key"), f"keys[{first}] has the same secret. Give each key its own"
        for where, name in _each(("keys", index, "routes"), key.routes):
            if name not in known:
                yield where, f"{quote(where)} is not a route or a backend. {suggestion(name, known)}"


def _launching(config: Config, quote: Quote) -> Findings:
    for name, backend in config.backends.items():
        if backend.is_cloud and backend.local and not backend.url:
            yield ("backends", name, "local"), "prompts sent to a provider leave this machine. Remove `local`"
        if not backend.is_launched:
            advice = "Remove it, or `url`" if backend.known_engine and backend.known_engine.prepare else "Remove it"
            for setting in _LAUNCH_SETTINGS:
                if getattr(backend, setting) not in (None, (), {}):
                    yield ("backends", name, setting), f"this applies only to an engine that Stoker launches. {advice}"
            continue
        for setting in _PATH_SETTINGS:
            where, path = ("backends", name, setting), getattr(backend, setting)
            if path and Path(path).is_absolute() and not os.path.exists(path):  # noqa: PTH110 - Path's may raise
                yield where, f"{quote(where)} does not exist. A relative path starts at this file's folder"
        if not all(re.fullmatch(r"[^=\s\0]+", variable) for variable in backend.env):
            yield ("backends", name, "env"), "a variable's name is not valid. Write each as `NAME: value`"


def _options(config: Config) -> Findings:
    for name, backend in config.backends.items():
        if backend.options and not backend.is_cloud:
            yield ("backends", name, "options"), "these are a cloud provider's. Put a request's fields in `extra_body`"
            continue
        for option in backend.options:
            if fault := fault_in_option(option, Account.of(backend)):
                yield ("backends", name, "options", option), fault


def _prices(config: Config) -> Findings:
    for name, backend in config.backends.items():
        provider, slash, _ = (backend.model or "").partition("/")
        known = providers() | native_providers() if slash and backend.is_cloud else ()
        meant = get_close_matches(provider, known, n=1, cutoff=0.85)
        if meant and meant != [provider]:
            yield ("backends", name, "model"), f"there is no such provider. Did you mean `{meant[0]}`?"
            continue
        try:
            price_of(backend)
        except NoPriceError as error:
            yield ("backends", name, "price"), str(error)


def _routes(config: Config, quote: Quote) -> Findings:
    owners: dict[str, str] = {}
    for name, route in config.routes.items():
        for index, backend in enumerate(route.backends):
            where: Where = ("routes", name, "backends", index)
            if backend not in config.backends:
                yield where, f"{quote(where)} is not a backend. {suggestion(backend, config.backends)}"
            elif backend in route.backends[:index]:
                yield where, f"{quote(where)} is listed twice. Keep one"
        for index, check in enumerate(route.built_checks):
            where = ("routes", name, "checks", index, check.name)
            for judge in check.backends:
                if judge not in config.backends:
                    yield where, f"{quote(where)} is not a backend. {suggestion(judge, config.backends)}"
        for where, alias in _each(("routes", name, "aliases"), route.aliases):
            if alias in owners:
                yield where, f"{quote(where)} is already an alias of `{owners[alias]}`. Keep one"
            elif alias != name and (alias in config.routes or alias in config.backends):
                yield where, f"{quote(where)} already names a route or a backend. Remove the alias"
            owners.setdefault(alias, name)


def _rules(config: Config, quote: Quote) -> Findings:
    key_names = [key.name for key in config.keys]
    remote = {name for name, backend in config.backends.items() if not backend.is_local}
    for name, route in config.routes.items():
        for index, rule in enumerate(route.rules):
            at = ("routes", name, "rules", index)
            for where, backend in _each((*at, "use"), rule.use):
                if backend not in config.backends:
                    yield where, f"{quote(where)} is not a backend. {suggestion(backend, route.backends)}"
                elif backend not in route.backends:
                    yield where, f"{quote(where)} is not in this route. Add it to the route's `backends`"
            for where, key in _each((*at, "when", "key"), rule.when.key):
                if key not in key_names:  # Not quoted: it may be the key itself.
                    yield where, f"this is not the `name` of a key. {suggestion(key, key_names)}"
            if rule.local_only and remote.issuperset(rule.use or route.backends):
                yield (*at, "local_only"), "no local backend could serve these requests. Add one to the route or rule"
            least, most = rule.when.min_prompt_tokens, rule.when.max_prompt_tokens
            if least is not None and most is not None and least > most:
                yield (*at, "when"), "`min_prompt_tokens` is above `max_prompt_tokens`, so nothing matches. Swap them"


def _voting(config: Config, quote: Quote) -> Findings:
    models_by_name = {name: backend.model for name, backend in config.backends.items()}
    for name, route in config.routes.items():
        at, voters = ("routes", name), route.voters
        for where, backend in [*_each((*at, "reference"), route.reference), *_each((*at, "voters"), voters)]:
            if backend not in config.backends:
                yield where, f"{quote(where)} is not a backend. {suggestion(backend, route.backends)}"
            elif backend not in route.backends:
                yield where, f"{quote(where)} is not in this route. Add it to the route's `backends`"
        if voters is None:
            continue
        models = {bare_name(models_by_name.get(each) or each) for each in voters}
        if len(models) < 2:
            yield (*at, "voters"), "agreement takes two different models. Name at least two, or remove `voters`"
        elif route.reference in voters:
            yield (*at, "voters"), "the `reference` is among them, but it answers when they disagree. Take it out"
        elif set(voters).issuperset(route.backends):
            yield (*at, "voters"), "no backend is left to be the reference. Take the strongest out of `voters`"


def _route_names(config: Config) -> list[str]:
    return list(config.routes) or ["auto"]


def _each(where: Where, names: str | tuple[str, ...] | None) -> list[tuple[Where, str]]:
    if isinstance(names, str):
        return [(where, names)]
    return [((*where, index), name) for index, name in enumerate(names or ())]
