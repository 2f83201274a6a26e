"""The providers whose own API Stoker relays to, byte for byte. All others are reached through litellm."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import msgspec

from backends.cloud.price_table import litellm_file
from backends.http.base_url import BaseUrl
from backends.interface import Endpoint

_CHAT: frozenset[Endpoint] = frozenset({"chat/completions"})
_EMBEDDINGS_TOO: frozenset[Endpoint] = _CHAT | {"embeddings"}


@dataclass(frozen=True, slots=True)
class Api:
    url: str | None
    """`None` for a server that users run themselves, which may need no key."""
    key_variables: tuple[str, ...]
    url_variable: str | None = None
    endpoints: frozenset[Endpoint] = _CHAT
    adds_version: bool = False
    """A custom `url` may leave out /v1."""
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    headers: Mapping[str, str] = field(default_factory=dict)

    def default_url(self) -> str | None:
        return os.environ.get(self.url_variable or "", "").strip() or self.url

    def base_url(self, url: str) -> BaseUrl:
        """The provider's own host with too little of its path, such as openrouter.ai/api, means its own address."""
        given, own = BaseUrl.parse(url), BaseUrl.parse(self.url or url)
        if not given.is_exact and f"{own}/".startswith(f"{given}/") and not given.query:
            return own
        return given.versioned() if self.adds_version else given


def _usual(url: str | None, prefix: str, *other_key_variables: str, **settings: Any) -> Api:
    return Api(url, (f"{prefix}_API_KEY", *other_key_variables), f"{prefix}_API_BASE", **settings)


# litellm has these only as code. Addresses and variables are those of its 1.115.1: see get_llm_provider_logic.py,
# and llms/NAME/chat/transformation.py.
_APIS = {
    # An address in the environment is never used for these two: it often points back at this gateway.
    "openai": Api(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        endpoints=frozenset({"chat/completions", "completions", "embeddings", "responses", "responses/input_tokens"}),
        adds_version=True,
    ),
    "anthropic": Api(
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        endpoints=frozenset({"messages", "messages/count_tokens"}),
        adds_version=True,
        key_header="x-api-key",
        key_prefix="",
        headers={"anthropic-version": "2023-06-01"},
    ),
    "baseten": _usual("https://inference.baseten.co/v1", "BASETEN"),
    "cerebras": _usual("https://api.cerebras.ai/v1", "CEREBRAS"),
    "codestral": _usual("https://codestral.mistral.ai/v1", "CODESTRAL", endpoints=_CHAT | {"fim/completions"}),
    "dashscope": _usual("https://dashscope.aliyuncs.com/compatible-mode/v1", "DASHSCOPE"),
    "deepinfra": _usual("https://api.deepinfra.com/v1/openai", "DEEPINFRA", endpoints=_EMBEDDINGS_TOO),
    "deepseek": _usual("https://api.deepseek.com/beta", "DEEPSEEK", endpoints=_CHAT | {"beta/completions"}),
    "fireworks_ai": _usual(
        "https://api.fireworks.ai/inference/v1",
        "FIREWORKS",
        "FIREWORKS_AI_API_KEY",
        "FIREWORKSAI_API_KEY",
        "FIREWORKS_AI_TOKEN",
    ),
    "groq": _usual("https://api.groq.com/openai/v1", "GROQ"),
    "hosted_vllm": _usual(None, "HOSTED_VLLM", endpoints=_EMBEDDINGS_TOO),
    "hyperbolic": _usual("https://api.hyperbolic.ai/inference/v1", "HYPERBOLIC"),
    "litellm_proxy": _usual(None, "LITELLM_PROXY", endpoints=_EMBEDDINGS_TOO),
    "lm_studio": _usual(None, "LM_STUDIO", endpoints=_EMBEDDINGS_TOO),
    "mistral": _usual(
        "https://api.mistral.ai/v1", "MISTRAL", adds_version=True, endpoints=_EMBEDDINGS_TOO | {"fim/completions"}
    ),
    "moonshot": _usual("https://api.moonshot.ai/v1", "MOONSHOT"),
    "nebius": _usual("https://api.studio.nebius.ai/v1", "NEBIUS", endpoints=_EMBEDDINGS_TOO),
    "novita": _usual("https://api.novita.ai/v3/openai", "NOVITA"),
    "nvidia_nim": _usual("https://integrate.api.nvidia.com/v1", "NVIDIA_NIM"),
    "openrouter": _usual("https://openrouter.ai/api/v1", "OPENROUTER", "OR_API_KEY", endpoints=_EMBEDDINGS_TOO),
    "perplexity": _usual("https://api.perplexity.ai", "PERPLEXITY", "PERPLEXITYAI_API_KEY"),
    "sambanova": _usual("https://api.sambanova.ai/v1", "SAMBANOVA"),
    "together_ai": Api(
        "https://api.together.ai/v1",
        ("TOGETHER_API_KEY", "TOGETHER_AI_API_KEY", "TOGETHERAI_API_KEY", "TOGETHER_AI_TOKEN"),
        "TOGETHER_AI_API_BASE",
    ),
    "vercel_ai_gateway": _usual(
        "https://ai-gateway.vercel.sh/v1", "VERCEL_AI_GATEWAY", "VERCEL_OIDC_TOKEN", endpoints=_EMBEDDINGS_TOO
    ),
    "xai": _usual("https://api.x.ai/v1", "XAI"),
    "zai": _usual("https://api.z.ai/api/paas/v4", "ZAI"),
}


GEMINI_AS_OPENAI = Api("https://generativelanguage.googleapis.com/v1beta/openai", ("GEMINI_API_KEY", "GOOGLE_API_KEY"))
"""Only for a `url` that asks for it. Any other means Gemini's own API, which has more: safety settings, for one."""


class _Listed(msgspec.Struct):
    """An entry in litellm's list of providers that are like OpenAI."""

    base_url: str
    api_key_env: str | tuple[str, ...]
    api_base_env: str | None = None
    model_base_urls: dict[str, str] = {}
    supported_endpoints: tuple[str, ...] = ()
    model_supported_endpoints: dict[str, tuple[str, ...]] = {}


def api_of(provider: str, model: str) -> Api | None:
    if provider in _APIS or (listed := _listed().get(provider)) is None:
        return _APIS.get(provider)
    if "/v1/chat/completions" not in listed.model_supported_endpoints.get(model, ("/v1/chat/completions",)):
        return None
    others: tuple[Endpoint, ...] = ("completions", "embeddings")
    return Api(
        listed.model_base_urls.get(model, listed.base_url),
        (listed.api_key_env,) if isinstance(listed.api_key_env, str) else listed.api_key_env,
        listed.api_base_env,
        _CHAT | {endpoint for endpoint in others if f"/v1/{endpoint}" in listed.supported_endpoints},
    )


def native_providers() -> set[str]:
    return {*_APIS, *_listed()}


def name_at(provider: str, model: str) -> str:
    """litellm's short names for Fireworks' models stand for paths: see its llms/fireworks_ai/common_utils.py."""
    if provider != "fireworks_ai" or model.startswith(("accounts/", "FW-")) or "#" in model:
        return model
    if model.startswith(("routers/", "models/")):
        return f"accounts/fireworks/{model}"
    is_router = model.endswith("-fast") or model.partition("/")[0] in ("firerouter", "auto", "auto-instant")
    return f"accounts/fireworks/{'routers' if is_router else 'models'}/{model}"


@cache
def _listed() -> dict[str, _Listed]:
    return msgspec.json.decode(litellm_file("llms/openai_like/providers.json").read_bytes(), type=dict[str, _Listed])
