"""Which variables hold Stoker's secrets. Any command that an agent runs can read the agent's environment."""

from __future__ import annotations

import re
from collections.abc import Iterator

from backends.cloud.account import Account
from backends.engines.environment import names_a_secret
from gateway.commands.launch.client import KEY_VARIABLE, Environment
from gateway.config.model import Config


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
