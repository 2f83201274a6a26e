"""Codex, whose `-c` options outrank its config files and profiles."""

from __future__ import annotations

import json
import tomllib
from pathlib import Path

from gateway.commands.launch.client import (
    KEY_VARIABLE,
    PROVIDER,
    RUN_HEADER,
    Client,
    Connection,
    Environment,
    Invocation,
)
from gateway.commands.launch.models import Models


def _invocation(connection: Connection, inherited: Environment) -> Invocation:
    provider = f"model_providers.{PROVIDER}"
    settings: dict[str, str | int] = {
        "model_provider": PROVIDER,
        f"{provider}.name": "Stoker",
        f"{provider}.base_url": f"{connection.url}/v1",
        f"{provider}.env_key": KEY_VARIABLE,
        f"{provider}.http_headers.{RUN_HEADER}": connection.run_id,
    }
    if not _keeps_its_model(connection.models, inherited):
        settings |= {"model": connection.models.gpt, "review_model": connection.models.gpt}
    if connection.context:
        settings["model_context_window"] = connection.context
    # Values are TOML, which reads JSON's strings and numbers.
    options = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()]
    return Invocation([word for each in options for word in ("-c", each)], {**inherited, KEY_VARIABLE: connection.key})


def _keeps_its_model(models: Models, inherited: Environment) -> bool:
    """Under OpenAI's names Codex has tools that only OpenAI serves. A name from another provider has no route."""
    if not models.gpt_leads_to_openai:
        return False
    config = Path(inherited.get("CODEX_HOME") or Path.home() / ".codex") / "config.toml"
    try:
        return str(tomllib.loads(config.read_text("utf-8-sig")).get("model", "gpt-")).startswith("gpt-")
    except (OSError, ValueError):  # there is none, or Codex itself will say what is wrong with it
        return True


CODEX = Client("Codex", "@openai/codex", 10_000, _invocation, lambda models: [models.gpt])
