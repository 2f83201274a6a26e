"""One deployment in LiteLLM's `model_list`, as a backend."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from backends.cloud.apis import api_of
from backends.cloud.options import AS_HEADERS, THROUGH_LITELLM
from backends.cloud.price_table import listing
from gateway.setup.convert.draft import Draft, Entry
from gateway.setup.convert.source import Settings, SourceError, as_text
from gateway.setup.convert.upstreams import api_key, host_of, is_local, is_private, openai_style, price_if_unlisted
from gateway.setup.convert.variables import names_in, reference

# For each of LiteLLM's providers that is a server of the user's own: the engine, and the address that LiteLLM assumes.
_SERVERS = {
    "ollama": ("ollama", "${OLLAMA_API_BASE:-http://127.0.0.1:11434}"),
    "ollama_chat": ("ollama", "${OLLAMA_API_BASE:-http://127.0.0.1:11434}"),
    "hosted_vllm": ("vllm", "${HOSTED_VLLM_API_BASE}"),
    "lm_studio": ("lm-studio", "${LM_STUDIO_API_BASE:-http://127.0.0.1:1234}"),
}
_LIKE_OPENAI = ("openai", "openai_like", "custom_openai", "text-completion-openai", "llamafile")
_MODES = {"": None, "chat": None, "completion": None, "responses": None, "embedding": "embedding", "rerank": "rerank"}
_OTHER_MEDIA = re.compile(r"whisper|dall-e|gpt-image|imagen|\btts\b|transcribe|moderation|realtime|\bsora\b|\bveo\b")
_PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
_BODY_FIELDS = ("store", "provider", "inference_geo", "guardrailConfig", "chat_template_kwargs")
"""Unlike a sampling default, these are meant to hold for every request."""
_PLAIN_OPTION = re.compile(r"api_version|base_model|model_id|.*(?:region|region_name|location|project|profile_name)")
_PLAIN_HEADER = re.compile(r"x-title|http-referer|user-agent|.*-(?:beta|version)|copilot-integration-id", re.I)


def backend_of(name: str, params: Settings, info: Settings, folder: Path, draft: Draft) -> Entry:
    """Raises `SourceError` for a deployment that cannot be one."""
    entry, mode = _upstream(name, params, draft), info.text("mode")
    if mode not in _MODES or (not mode and _OTHER_MEDIA.search(entry["model"])):
        raise SourceError("Stoker serves only chat, embedding and reranking models")
    if params.has("mock_response"):
        raise SourceError("its answer is a mock")
    options = _options(name, entry, params, folder, draft)
    if entry["url"] and not is_local(entry) and not _signs_in(params):
        draft.change(name, "a key in the environment is not sent to a custom `url`. If it needs one, add `api_key`")
    timeout = params.number("timeout")
    return entry | {
        "api_key": api_key(entry, params.text("api_key"), name, params.place("api_key"), draft),
        "serves": _MODES[mode] or _guessed_service(entry),
        "context": round(info.number("max_input_tokens") or params.number("num_ctx") or 0) or None,
        "tools": _flag(info, "supports_function_calling"),
        "images": _flag(info, "supports_vision"),
        "price": _price(entry, params, info) or price_if_unlisted(entry, name, draft),
        "options": options,
        "headers": _headers(name, params, draft),
        "extra_body": _extra_body(params, draft),
        "max_concurrent": round(params.number("max_parallel_requests") or 0) or None,
        "timeouts": {"first_token": f"{timeout:.10g}s"} if timeout else None,
    }


def _upstream(name: str, params: Settings, draft: Draft) -> Entry:
    model = reference(params.text("model"))
    for variable in names_in(model):
        if not os.environ.get(variable):
            raise SourceError(f"its model is named by {variable}. Set that, and convert again")
        model = model.replace(f"${{{variable}}}", os.environ[variable])
    if not model:
        raise SourceError("it has no `litellm_params.model`")
    if "*" in model:
        raise SourceError("a wildcard passes any model's name on, but a backend is one model. Add those that you use")
    if (provider := params.text("custom_llm_provider")) and not model.startswith(f"{provider}/"):
        model = f"{provider}/{model}"
    urls = [params.text(each) for each in ("api_base", "base_url", "aws_bedrock_runtime_endpoint")]
    url = draft.variables.hide(next(filter(None, urls), ""), "url", params.place("api_base"))
    provider, _, bare = model.partition("/") if "/" in model else ("", "", model)
    if provider == "auto_router":
        raise SourceError("it is one of LiteLLM's own routers. Write a route with `rules`")
    if provider in _SERVERS:
        engine, usual_url = _SERVERS[provider]
        is_elsewhere = bool(host_of(url)) and not is_private(url)
        return {"engine": engine, "model": bare, "url": url or usual_url} | ({"local": False} if is_elsewhere else {})
    listed = listing(model)
    if url and (provider in _LIKE_OPENAI or (not provider and (not listed or listed.provider == "openai"))):
        return openai_style(bare, url, name, draft)
    if not provider and not listed:
        if not (family := re.match(r"(claude)|gpt-|o\d|text-embedding", model)):
            raise SourceError("its model names no provider. Write it as provider/model")
        model = f"{'anthropic' if family[1] else 'openai'}/{model}"
    if not provider and listed and listing(f"{listed.provider}/{model}") == listed:
        model = f"{listed.provider}/{model}"
    return {"engine": "cloud", "model": model, "url": url}


def _signs_in(params: Settings) -> bool:
    return any(map(params.has, ("api_key", "azure_ad_token", "client_secret", "aws_region_name", "vertex_project")))


def _options(name: str, entry: Entry, params: Settings, folder: Path, draft: Draft) -> Entry:
    if entry["engine"] != "cloud":
        return {}
    provider, slash, model = entry["model"].partition("/")
    if not slash and (listed := listing(provider)):
        provider, model = listed.provider, provider
    options = {}
    for option in filter(params.has, AS_HEADERS if api_of(provider, model) else THROUGH_LITELLM):
        if option.startswith("vertex_") and not provider.startswith("vertex"):
            continue
        value, where = params.take(option), params.place(option)
        text = json.dumps(value) if isinstance(value, dict) else reference(as_text(value, where))
        if option == "vertex_credentials" and text.endswith(".json"):
            options[option] = text if text[0] in "$~" else str(folder / text)
        else:
            is_plain = _PLAIN_OPTION.fullmatch(option)
            options[option] = text if is_plain else draft.variables.secret(text, f"{name} {option}", where)
    return options


def _headers(name: str, params: Settings, draft: Draft) -> Entry:
    headers = {}
    for setting in ("headers", "extra_headers"):
        for header, value in params.mapping(setting).items():
            text = as_text(value, where := f"{params.place(setting)}.{header}")
            is_plain = _PLAIN_HEADER.fullmatch(header) or not text
            headers[header] = reference(text) if is_plain else draft.variables.secret(text, f"{name} {header}", where)
    return headers


def _extra_body(params: Settings, draft: Draft) -> Entry:
    fields = {name: params.take(name) for name in _BODY_FIELDS if params.has(name)} | params.mapping("extra_body")
    return dict(draft.variables.hide(fields, "", params.place("extra_body")))


def _price(entry: Entry, params: Settings, info: Settings) -> Entry:
    """LiteLLM's prices are for one token. A `base_model` says whose price an Azure deployment has."""
    price = {
        rate: round(figure * 1e6, 9)
        for rate, setting in _PRICES.items()
        for source in (info, params)
        if (figure := source.number(setting)) is not None
    }
    if not any(price.values()) and is_local(entry):
        return {}  # Stoker prices a local engine by the hour.
    base = info.text("base_model") or params.text("base_model")
    provider = entry["model"].partition("/")[0]
    listed = base and (listing(f"{provider}/{base}") or listing(base))
    if not listed and not price:
        return {}
    if listed := listed or listing(entry["model"]):
        price = {"input": round(listed.input, 9), "output": round(listed.output, 9)} | price
    return {"input": 0, "output": 0} | price


def _guessed_service(entry: Entry) -> str | None:
    """LiteLLM needs no `mode`, but Stoker must know what a model does if neither its table nor an engine can say."""
    if entry["engine"] == "ollama" or (entry["engine"] == "cloud" and listing(entry["model"])):
        return None
    name = entry["model"].lower()
    return "rerank" if "rerank" in name else "embedding" if "embed" in name else None


def _flag(info: Settings, name: str) -> bool | None:
    return info.text(name).lower() in ("true", "yes", "on") if info.has(name) else None
