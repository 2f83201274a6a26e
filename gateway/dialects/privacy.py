"""Options that restrict who may see or keep a prompt. A request goes with them, or does not go."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from backends.config import BackendConfig
from backends.interface import Capabilities, Endpoint
from gateway.dialects.body import Fields

MOST_NAME_CHARS = 64


@dataclass(frozen=True, slots=True)
class _Option:
    restricts: re.Pattern[bytes]
    """Searched for in its value."""
    providers: tuple[str, ...]
    """Those that honour it."""


_OPTIONS = {
    # OpenRouter's docs, "Provider routing"
    "provider": _Option(re.compile(rb'"(?:deny|only|ignore)"|zdr"\s*:\s*true|backs"\s*:\s*false'), ("openrouter",)),
    "zdr": _Option(re.compile(rb"true"), ("openrouter",)),
    # Vercel's docs, "AI Gateway: provider options"
    "providerOptions": _Option(re.compile(rb'(?:Retention|Training)"\s*:\s*true|"only"'), ("vercel_ai_gateway",)),
    # Anthropic's docs, "Data residency"
    "inference_geo": _Option(re.compile(rb'^"(?!global")'), ("anthropic",)),
}
_SOUNDS_PRIVATE = re.compile(r"priva|(?<!cache_)retention|zdr|data_?(?:coll|polic|resid)|no.?log|(?<!cons)train", re.I)


def carried(fields: Fields) -> Fields:
    """What a translation must take along."""
    return {name: fields[name] for name in fields if is_private(name, fields[name])}


def is_private(name: str, value: object) -> bool:
    if name in _OPTIONS:
        return bool(_OPTIONS[name].restricts.search(msgspec.json.encode(value)))
    return _sounds_private(name[:MOST_NAME_CHARS])


@lru_cache(maxsize=1024)
def _sounds_private(name: str) -> bool:
    return bool(_SOUNDS_PRIVATE.search(name))


def obstacle(fields: Fields, endpoint: Endpoint, config: BackendConfig, capabilities: Capabilities) -> str | None:
    """Why a provider may not have this request. Whatever stands behind a `url` is sent the option, to judge it."""
    if config.engine != "cloud":
        return None
    is_relayed = endpoint in capabilities.native or "chat/completions" in capabilities.native
    for name in carried(fields):
        would_ignore = name in _OPTIONS and not config.url and capabilities.server not in _OPTIONS[name].providers
        if would_ignore or not is_relayed:
            return f"it cannot honour the privacy option `{name}`"
    return None
