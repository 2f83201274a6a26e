"""Whether a llama.cpp launch can save its KV state, and which later launches may read it."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path

import xxhash

from backends.config import BackendConfig
from backends.engines.arguments import option
from backends.engines.engine import Savable
from backends.engines.environment import inherited_environment
from backends.engines.gguf_model import GgufModel

# Flags whose values leave the cache as it is. Any other argument is taken to change it.
_HARMLESS = (
    "-t", "--threads", "-tb", "--threads-batch", "--threads-http", "--port", "--api-key", "-np", "--parallel",
    "-cram", "--cache-ram", "--temp", "--top-k", "--top-p", "--min-p", "--seed", "-ncmoe", "--n-cpu-moe",
)  # fmt: skip
# Otherwise idle conversations are moved to a cache in RAM, which cannot be saved.
_KEEP_IDLE_SLOTS = (("--no-cache-idle-slots",), ("--cache-ram", "0"))


def savable(
    config: BackendConfig, model: GgufModel, binary: Path, flags: Collection[str], tuned: Sequence[str] = ()
) -> Savable | None:
    if model.serves != "chat" or model.projector or "--slot-save-path" not in flags:
        return None
    if option(config.args, "--slot-save-path", "--no-slots", "-mm", "--mmproj") is not None:
        return None
    args = _affecting_the_cache([*tuned, *config.args])
    inherited = {name: value for name, value in inherited_environment().items() if name.startswith("LLAMA_ARG_")}
    paths = [str(binary), str(model.path), *args]
    files = [_version(path) for path in paths if os.path.isfile(path)]  # noqa: PTH113 - never raises
    identity = repr((files, model.context, args, sorted({**inherited, **config.env}.items())))
    keep_idle = [word for words in _KEEP_IDLE_SLOTS if words[0] in flags for word in words]
    return Savable(xxhash.xxh3_128_hexdigest(identity.encode()), [*keep_idle, "--slot-save-path"])


def settings_digest(config: BackendConfig) -> str:
    """What can be told of a launch's identity without finding its engine and its model."""
    settings = (
        config.model,
        config.binary,
        config.context,
        _affecting_the_cache(config.args),
        sorted(config.env.items()),
    )
    return xxhash.xxh3_128_hexdigest(repr(settings).encode())


def _affecting_the_cache(args: Sequence[str]) -> list[str]:
    return [
        argument
        for previous, argument in zip(("", *args), args, strict=False)
        if previous not in _HARMLESS and argument.partition("=")[0] not in _HARMLESS
    ]


def _version(path: str) -> tuple[str, int, int]:
    status = Path(path).stat()
    return path, status.st_size, status.st_mtime_ns
