"""How each kind of backend caches, as data. The providers' figures are from their prompt-caching guides."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace


class Rules(Struct, frozen=True):
    keeps: Literal["every_prefix", "whole_prompts", "breakpoints"] = "every_prefix"
    minimum_tokens: int = 0
    lifetime_seconds: float | None = None
    """From its last use. None: until it is evicted."""
    step_tokens: int = 1
    """Hits are rounded down to this."""
    tools_come_first: bool = True
    """Before the instructions. A first guess, which reported hits correct."""
    rebuilds_tools: bool = False
    """It gives each tool's own keys, though not its schema's, to the template in a fixed order."""
    keeps_answer: bool = False
    """What it generated stays cached behind the prompt."""
    takes_key: bool = False
    """It sends requests with one `prompt_cache_key` to one machine."""
    charges_writes: bool = False


ENGINE = Rules(tools_come_first=False, keeps_answer=True)  # nearly all chat templates list tools after the system text
ANTHROPIC = Rules("breakpoints", 1024, 300, charges_writes=True)
OPENAI = Rules(minimum_tokens=1024, lifetime_seconds=24 * 3600, step_tokens=128, takes_key=True)
OPENAI_WITH_PAID_WRITES = replace(OPENAI, lifetime_seconds=1800, charges_writes=True)  # from gpt-5.6
DEEPSEEK = Rules("whole_prompts", 64, 3600, step_tokens=64, keeps_answer=True)
GEMINI = Rules(minimum_tokens=2048, lifetime_seconds=300)  # it promises neither a hit nor a lifetime
OTHER_CLOUD = Rules(minimum_tokens=1024, lifetime_seconds=300)

HOUR_SECONDS = 3600.0
"""The longer lifetime that an entry at Anthropic can be bought for."""
LOOKBACK_SEGMENTS = 20
"""How far behind a breakpoint Anthropic looks for an earlier one's entry."""


def provider_rules(model: str, charges_writes: bool, minimum_tokens: int | None = None) -> Rules:
    """`charges_writes` and `minimum_tokens` are the price table's word on this model."""
    provider = model.partition("/")[0] if "/" in model else "openai"
    if provider == "anthropic" or ("claude" in model and not model.startswith("openai/")):
        rules = ANTHROPIC
    elif provider == "openai":
        rules = OPENAI_WITH_PAID_WRITES if charges_writes else OPENAI
    else:
        rules = DEEPSEEK if provider == "deepseek" else GEMINI if "gemini" in model else OTHER_CLOUD
    return replace(rules, minimum_tokens=minimum_tokens or rules.minimum_tokens)
