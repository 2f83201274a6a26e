"""Which key an agent gets, and which variables it does not. Any command that it runs can read its environment."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator

from backends.cloud.account import Account
from backends.engines.environment import names_a_secret
from gateway.commands.launch.client import KEY_VARIABLE, Environment
from gateway.commands.launch.models import choose_models
from gateway.config.model import Config, KeyConfig
from gateway.errors import UserError
from gateway.policy import Policy


def key_for_agent(config: Config, route: str | None) -> str | None:
    """The key that the user named, or else the first that may use the route and sees nothing of other keys."""
    if (named := os.environ.get(KEY_VARIABLE)) or not config.keys:
        return named
    policy = Policy(config)

    def usable_by(key: KeyConfig | None) -> list[str]:
        return [destination.name for destination in policy.destinations(key)]

    wanted = choose_models(policy, usable_by(None), route).main
    lesser = [key for key in config.keys if not (key.admin or key.metrics) and _works(key) and usable_by(key)]
    # Without --route, a key that may use only other routes will do.
    keys = [key for key in lesser if wanted in usable_by(key)] or ([] if route else lesser)
    if not keys:
        raise UserError(
            f"The agent's commands can read its key, and this shell has no key for route {wanted} that is without"
            " `admin` and `metrics`. Add one to `keys` in the config, which takes effect when you save it,"
            f" or set {KEY_VARIABLE} to the key that the agent is to have."
        )
    return keys[0].key.get_secret_value()


def _works(key: KeyConfig) -> bool:
    """A key whose variable this shell lacks is still as it was typed."""
    return time.time() < key.expires_at and "${" not in key.key.get_secret_value()


def secret_variables(config: Config, text: str, environment: Environment) -> list[str]:
    """`text` is the config's file. One sign alone is too weak: a config may name HOME, or have the key `none`."""
    settings = re.sub(r"(?m)^\s*#.*", "", text)
    used = {*re.findall(r"\$\{(\w+)", settings), *_default_key_variables(config)}
    secrets = _secrets(config)

    def is_secret(name: str, value: str) -> bool:
        has_telling_name = names_a_secret(name) and not name.upper().endswith("_PROXY")
        return (name in used) + has_telling_name + (value.strip() in secrets) >= 2

    return sorted(name for name, value in environment.items() if name != KEY_VARIABLE and is_secret(name, value))


def _default_key_variables(config: Config) -> Iterator[str]:
    for account in (Account.of(backend) for backend in config.backends.values() if backend.is_cloud):
        yield from account.api.key_variables if account.api else (f"{account.provider.upper()}_API_KEY",)


def _secrets(config: Config) -> set[str]:
    hidden = [config.database, *(key.key for key in config.keys)]
    for backend in config.backends.values():
        hidden += [backend.api_key, *backend.headers.values()]
    return {each.get_secret_value().removeprefix("Bearer ") for each in hidden if each}
