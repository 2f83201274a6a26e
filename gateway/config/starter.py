"""The config for a first run, when there is no file."""

from __future__ import annotations

from gateway.config.model import BackendEntry, Config

STARTER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRIAL_ADVICE = "Stoker is serving its small trial model. Run `stoker init` to set up a real one, and start it again."


def starter_config(model: str | None) -> Config:
    return Config(backends={"local": BackendEntry(engine="llama.cpp", model=model or STARTER_MODEL)})


def is_trial(config: Config) -> bool:
    return not config.routes and config.backends == starter_config(None).backends
