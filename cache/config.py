"""The `cache` section of the config."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict

DEFAULT_MEMORY_BYTES = 8 * 2**20
"""For recent prompts: hundreds of ordinary conversations."""
DEFAULT_WARM_BYTES = 512 * 2**20
"""For requests that may be refreshed: about 400 of 100,000 tokens."""


class PolicySection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class CacheConfig(PolicySection):
    """What Stoker may do to keep prefix caches warm."""

    repair: bool = True
    """Restore the order of shuffled tools, and place cache breakpoints and keys where the client set none."""
    move_volatile: bool = False
    """Move a line of the instructions that changes each time, such as a clock, to the end of the prompt."""
    keep_warm: bool = False
    """Pay for Anthropic's one-hour entries, or for refreshes, where that is expected to be cheaper than a rewrite."""
    persist: bool = False
    """Keep llama.cpp's cache on disk across unloads and restarts. It holds the prompts."""
