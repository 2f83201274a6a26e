"""Which config a command means."""

from __future__ import annotations

import os
from pathlib import Path

from gateway.config.model import Config
from gateway.config.reader import read_config
from gateway.config.starter import starter_config
from gateway.errors import UserError

DEFAULT_PATH = Path("stoker.yaml")


def config_path(given: Path | None) -> Path | None:
    return given or (DEFAULT_PATH if DEFAULT_PATH.exists() else None)


def config_source(given: Path | None, model: str | None) -> Path | None:
    """For a command that takes `--model` in place of a config."""
    if given and model:
        raise UserError("Give --config or --model, not both: a config names its own models.")
    is_path = model and not model.startswith("hf:") and (model.endswith(".gguf") or model.startswith(("/", ".")))
    if model and is_path and not Path(model).expanduser().exists():
        raise UserError(f"{model} does not exist.")
    return None if model else config_path(given)


def load(path: Path | None, port: int | None = None, model: str | None = None) -> Config:
    config = read_config(path, os.environ) if path else starter_config(model)
    if port is None:
        return config
    return config.model_copy(update={"server": config.server.model_copy(update={"port": port})})
