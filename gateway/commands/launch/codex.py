"""Codex, whose `-c` options outrank its config files and profiles."""

from __future__ import annotations

import json

from gateway.commands.launch.client import (
    KEY_VARIABLE,
    PROVIDER,
    RUN_HEADER,
    Client,
    Connection,
    Environment,
    Invocation,
    output_tokens,
)


def _invocation(connection: Connection, inherited: Environment) -> Invocation:
    provider = f"model_providers.{PROVIDER}"
    settings: dict[str, str | int] = {
        "model_provider": PROVIDER,
        "model": connection.models.main,
        "review_model": connection.models.main,
        f"{provider}.name": "Stoker",
        f"{provider}.base_url": f"{connection.url}/v1",
        f"{provider}.env_key": KEY_VARIABLE,
        f"{provider}.http_headers.{RUN_HEADER}": connection.run_id,
    }
    if context := connection.context:
        settings["model_context_window"] = context
        settings["model_auto_compact_token_limit"] = context - output_tokens(context)
    # Values are TOML, which reads JSON's strings and numbers.
    options = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]
    return Invocation([word for each in options for word in ("-c", each)], {**inherited, KEY_VARIABLE: connection.key})


CODEX = Client("Codex", "@openai/codex", 10_000, _invocation)
