"""What a backend's own `args` say."""

from __future__ import annotations

from collections.abc import Sequence

from backends.config import BackendConfig, Service


def option(args: Sequence[str], *names: str) -> str | None:
    """The last value given to any of these flags; empty for a flag that ends the list."""
    value = None
    for argument, following in zip(args, [*args[1:], ""], strict=False):
        name, equals, attached = argument.partition("=")
        if name in names:
            value = attached if equals else following
    return value


def llama_arguments(config: BackendConfig, ours: Sequence[str] = ()) -> list[str]:
    """Weakest first. llama.cpp also takes flags from the environment, as LLAMA_ARG_N_CPU_MOE for --n-cpu-moe."""
    from_env = [
        f"--{name.removeprefix('LLAMA_ARG_').lower().replace('_', '-')}={value}"
        for name, value in config.env.items()
        if name.startswith("LLAMA_ARG_")
    ]
    return [*from_env, *ours, *config.args]


def service_of(config: BackendConfig) -> Service | None:
    if config.serves:
        return config.serves
    if option(config.args, "--rerank", "--reranking") is not None or option(config.args, "--pooling") == "rank":
        return "rerank"
    embedding = option(config.args, "--embedding", "--embeddings", "--is-embedding")
    return None if embedding is None or embedding.lower() == "false" else "embedding"
