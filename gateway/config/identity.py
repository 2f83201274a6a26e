"""How a command tells that a running Stoker has its config."""

from __future__ import annotations

import hashlib

from gateway.config.model import Config

CONFIG_HEADER = "x-stoker-config"
BACKEND_SECRETS = frozenset({"api_key", "env", "headers", "options", "extra_body"})


def config_digest(config: Config) -> str:
    """Leaves out the address, and the secrets, which the command's shell may lack."""
    left_out = {"server": True, "state_dir": True, "backends": {"__all__": set(BACKEND_SECRETS)}}
    settings = config.model_dump_json(exclude=left_out, warnings=False)  # type: ignore[arg-type]
    return hashlib.sha256(f"{config.state_dir.resolve()}\n{settings}".encode(errors="surrogateescape")).hexdigest()[:32]
