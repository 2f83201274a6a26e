"""Any server with OpenAI's API, launched from the user's own command."""

from __future__ import annotations

from pathlib import Path

from backends.config import BackendConfig
from backends.engines import openai_compatible
from backends.engines.arguments import option, service_of
from backends.engines.command_sizing import CommandSizing
from backends.engines.engine import LOOPBACK, Engine, Get, Launch, lists_models
from backends.engines.environment import download_settings

# The variables from which the usual servers take their address and key. `API_KEY` is llama-cpp-python's.
_SETTINGS = {
    "HOST": LOOPBACK,
    "PORT": "{port}",
    "LLAMA_ARG_HOST": LOOPBACK,
    "LLAMA_API_KEY": "{key}",
    "VLLM_API_KEY": "{key}",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def prepare(config: BackendConfig) -> Launch:
    command = list(config.command)
    is_vllm = any(Path(part).name == "vllm" or part.startswith("vllm.entrypoints.") for part in command[:3])
    if is_vllm and option([*command, *config.args], "--host") is None:  # it would listen on every address
        command += ["--host", LOOPBACK]
    env = download_settings(r"HF_(?!\w*TOKEN)\w+") | _SETTINGS
    return Launch(command, "API_KEY", CommandSizing(config), env, service_of(config), config.context, address=())


async def has_started(get: Get) -> bool:
    return await lists_models(get) or await get("/health") is not None


ENGINE = Engine(openai_compatible.probe, prepare, has_started, cuts_long_prompts=True)
