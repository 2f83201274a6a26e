"""Which config a command means."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from backends.config import OLLAMA_PREFIX
from gateway.config.errors import ConfigError, Where
from gateway.config.identity import BACKEND_SECRETS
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
    is_named = model and model.startswith(("hf:", OLLAMA_PREFIX))
    is_path = model and not is_named and (model.endswith(".gguf") or model.startswith(("/", ".")))
    if model and is_path and not Path(model).expanduser().exists():
        raise UserError(f"{model} does not exist.")
    return None if model else config_path(given)


def load(path: Path | None, port: int | None = None, model: str | None = None) -> Config:
    """For serving: every variable must be set."""
    return _load(path, port, model, lambda _: True)


def load_for_ledger(path: Path | None, port: int | None = None) -> Config:
    """For a command that calls no backend, and so works in a shell without their secrets."""
    return _load(path, port, None, lambda where: not _holds_secrets(where))


def load_for_engines(path: Path | None, model: str | None = None) -> Config:
    """For a command that may run or probe an engine, but calls no cloud provider."""
    engines = [("backends", name) for name, backend in load_for_ledger(path).backends.items() if not backend.is_cloud]
    return _load(path, None, model, lambda where: not _holds_secrets(where) or where[:2] in engines)


def _holds_secrets(where: Where) -> bool:
    match where:
        case ("backends", _, setting, *_):
            return setting in BACKEND_SECRETS
        case ("keys", _, "key"):
            return True
    return False


def _load(path: Path | None, port: int | None, model: str | None, is_used: Callable[[Where], bool]) -> Config:
    config = _read(path, is_used) if path else starter_config(model)
    if port is None:
        return config
    return config.model_copy(update={"server": config.server.model_copy(update={"port": port})})


def _read(path: Path, is_used: Callable[[Where], bool]) -> Config:
    try:
        return read_config(path, os.environ, is_used)
    except ConfigError:
        from gateway.setup.convert.conversion import whose_config

        if gateway := whose_config(path):
            command = f"stoker init --from {shlex.quote(str(path))}"
            raise UserError(f"{path} looks like a {gateway} config. Convert it with `{command}`.") from None
        raise
