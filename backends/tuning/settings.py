"""The launch settings that change llama.cpp's speed, and neither its answers nor its context."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

from backends.config import BackendConfig
from backends.engines import llama_speculation
from backends.engines.arguments import llama_arguments, option
from backends.placement import options

Setting = Literal[
    "speculation", "threads", "prompt threads", "batch size", "flash attention", "repacking", "expert cache"
]
Settings: TypeAlias = Mapping[Setting, tuple[str, ...]]
"""The engine's arguments for each."""

_FLAGS: Mapping[Setting, tuple[str, ...]] = {
    "speculation": llama_speculation.FLAGS,
    "threads": options.THREADS,
    "prompt threads": ("-tb", "--threads-batch", *options.THREADS),  # which it follows, unless it is set
    "batch size": (*options.BATCH, *options.MICRO_BATCH),
    "flash attention": options.FLASH_ATTENTION,
    "repacking": ("--repack", "-nr", "--no-repack"),
    "expert cache": options.EXPERT_CACHE,
}


def is_left_to_us(setting: Setting, config: BackendConfig) -> bool:
    if setting == "speculation" and not config.speculate:
        return False
    return option(llama_arguments(config), *_FLAGS[setting]) is None
