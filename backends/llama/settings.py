"""The environment variables that say where llama.cpp may come from."""

import os

_UPSTREAM = "https://api.github.com/repos/ggml-org/llama.cpp/releases"
_OFF = ("off", "0", "false", "no")


def releases_url() -> str | None:
    """None if releases are turned off."""
    setting = os.environ.get("STOKER_LLAMA_RELEASES", "").strip() or _UPSTREAM
    return None if setting.lower() in _OFF else setting.rstrip("/")


def may_compile() -> bool:
    return os.environ.get("STOKER_LLAMA_BUILD", "").strip().lower() not in _OFF
