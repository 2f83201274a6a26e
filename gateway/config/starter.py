"""The config for a first run, when there is no file."""

from __future__ import annotations

from gateway.config.model import BackendEntry, Config

STARTER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def starter_config(model: str | None) -> Config:
    return Config(backends={"local": BackendEntry(engine="llama.cpp", model=model or STARTER_MODEL)})
