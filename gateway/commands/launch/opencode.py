"""opencode, where a config in the environment outranks the user's and the project's files."""

from __future__ import annotations

import json

import msgspec

from gateway.commands.launch.client import (
    PROVIDER,
    RUN_HEADER,
    Client,
    Connection,
    Environment,
    Invocation,
    output_tokens,
)
from gateway.errors import UserError

CONFIG_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_WORKING_AGENTS = ("build", "plan", "general", "explore", "compaction")
_BACKGROUND_AGENTS = ("title", "summary")


def _invocation(connection: Connection, inherited: Environment) -> Invocation:
    models, context = connection.models, connection.context
    main, background = f"{PROVIDER}/{models.main}", f"{PROVIDER}/{models.background}"
    limit = {"limit": {"context": context, "output": output_tokens(context)}} if context else {}
    provider = {
        "name": "Stoker",
        "npm": "@ai-sdk/openai-compatible",
        "options": {
            "baseURL": f"{connection.url}/v1",
            "apiKey": connection.key,
            "headers": {RUN_HEADER: connection.run_id},
        },
        "models": {models.background: {}, models.main: limit},
    }
    given = _given_config(inherited)
    agents = dict.fromkeys(_WORKING_AGENTS, main) | dict.fromkeys(_BACKGROUND_AGENTS, background)
    config = {
        "provider": {PROVIDER: provider},
        "enabled_providers": [PROVIDER],  # so that an agent with a model of its own cannot go past Stoker
        "model": main,
        "small_model": background,
        "agent": given.agent | {name: given.agent.get(name, {}) | {"model": model} for name, model in agents.items()},
    }
    content = json.dumps(json.loads(inherited.get(CONFIG_VARIABLE) or "{}") | config)
    return Invocation([], {**inherited, CONFIG_VARIABLE: content})


class _GivenConfig(msgspec.Struct):
    agent: dict[str, dict[str, object]] = {}


def _given_config(inherited: Environment) -> _GivenConfig:
    try:
        return msgspec.json.decode(inherited.get(CONFIG_VARIABLE) or "{}", type=_GivenConfig)
    except msgspec.DecodeError as error:
        raise UserError(
            f"Stoker must add to {CONFIG_VARIABLE}, but cannot read it: {error}. Mend or unset it."
        ) from None


OPENCODE = Client("opencode", "opencode-ai", 8_000, _invocation, lambda models: [models.main])
