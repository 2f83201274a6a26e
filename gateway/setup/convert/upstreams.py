"""Which kind of backend an address and a model's name come to."""

from __future__ import annotations

import ipaddress
import re

from backends.cloud.apis import api_of, native_providers
from backends.cloud.price_table import listing
from gateway.setup.convert.draft import Draft, Entry
from gateway.setup.convert.source import SourceError

_PRIVATE_NAME = re.compile(r"[\w-]+|.*\.(?:local|localhost|internal|lan|home\.arpa|svc|ts\.net)")
_NO_KEY = re.compile(
    r"(?:sk-)?(?:none|empty|n/?a|dummy|fake|ollama|lm-?studio|anything|not?[-_ ](?:key|needed|required))"
    r"(?:[-_](?:api|key|required|needed))*",
    re.IGNORECASE,
)


def host_of(url: str) -> str:
    """Empty if it is left to a variable."""
    found = re.match(r"\w+://(?:[^/]*@)?(?:\[([\w:]+)]|([\w.-]+))", url)
    return (found[1] or found[2]).lower() if found else ""


def is_private(url: str) -> bool:
    try:
        return not ipaddress.ip_address(host_of(url)).is_global
    except ValueError:
        return bool(_PRIVATE_NAME.fullmatch(host_of(url)))


def is_local(entry: Entry) -> bool:
    return bool(entry.get("local", entry["engine"] not in ("cloud", "openai-compatible")))


def openai_style(model: str, url: str, where: str, draft: Draft) -> Entry:
    """A server with OpenAI's API: a provider that Stoker knows, a proxy to OpenAI, or any other."""
    for provider in sorted(native_providers() - {"anthropic"}):
        if (api := api_of(provider, model)) and api.url and host_of(api.url) == host_of(url):
            return {"engine": "cloud", "model": f"{provider}/{model}", "url": url}
    if listing(f"openai/{model}"):
        return {"engine": "cloud", "model": f"openai/{model}", "url": url}
    if is_private(url):
        draft.change(where, "`local: true`, since its address is private. If it passes prompts on, remove that")
    return {"engine": "openai-compatible", "model": model, "url": url, "local": is_private(url) or None}


def api_key(entry: Entry, key: str, name: str, where: str, draft: Draft) -> str | None:
    """Clients insist on a key, so configs give a made-up one to a server that wants none."""
    if key and entry["engine"] != "cloud" and _NO_KEY.fullmatch(key):
        draft.leave_out(where, "it looks like a placeholder. If the server checks it, add `api_key`")
        return None
    return key and draft.variables.secret(key, f"{name} api key", where)


def price_if_unlisted(entry: Entry, where: str, draft: Draft) -> Entry | None:
    """Stoker wants a price for all that is not local. No figure is made up."""
    if is_local(entry) or (entry["engine"] == "cloud" and listing(entry["model"])):
        return None
    if not entry["model"].endswith(":free"):
        if "budget" in draft.settings:
            raise SourceError(
                "no price is known, so it could spend past the budget."
                " Give it `input_cost_per_token` and `output_cost_per_token`, even if 0, and convert again"
            )
        draft.loosen(where, "no price is known, so `price` is 0 and no budget counts this model. Fill in its price")
    return {"input": 0, "output": 0}
