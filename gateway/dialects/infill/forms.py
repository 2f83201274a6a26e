"""How each kind of server takes the text after the cursor, and a plain completion's request put into that form."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import msgspec

from backends.interface import Capabilities, Endpoint
from gateway.dialects.base import ParsedRequest, Target
from gateway.dialects.body import Fields, Json

# Others have no form of it, or drop the suffix without a word: LM Studio, SGLang unless it was given a template,
# llama-cpp-python, and whatever goes through litellm.
_ENDPOINTS: dict[str, Endpoint] = {
    "llama.cpp": "infill",  # tools/server/README.md. Its /v1/completions ignores `suffix`
    "mistral": "fim/completions",  # Mistral's API reference, "FIM"
    "codestral": "fim/completions",
    "deepseek": "beta/completions",  # DeepSeek's guide, "FIM Completion (Beta)"
    "openai": "completions",  # OpenAI's API reference, "Completions"
    "ollama": "completions",  # Ollama's docs, "OpenAI compatibility"
    "vllm": "completions",  # it refuses one that it cannot use
    "openai-compatible": "completions",  # these two are servers that Stoker has not recognised
    "command": "completions",
}
_MISTRALS_NAMES = {"seed": "random_seed"} | {
    name: name for name in ("prompt", "suffix", "stream", "temperature", "top_p", "stop", "min_tokens", "random_seed")
}
"""It refuses any other field."""
_SET_APART = ("model", "max_tokens", "max_completion_tokens", "n", "stream_options", "user")
_NOT_ON_INFILL = ("echo", "logprobs", "best_of")
_NOTHING = (b"null", b"false", b"0", b"0.0", b'""', b"[]", b"{}")


def endpoint_of(capabilities: Capabilities) -> Endpoint | None:
    return _ENDPOINTS.get(capabilities.server)


def for_llama_cpp(parsed: ParsedRequest, target: Target) -> tuple[bytes, tuple[str, ...]]:
    """The body, and the options that it lacks."""
    fields = parsed.fields
    body: Json = {name: raw for name, raw in fields.items() if name not in (*_SET_APART, *_NOT_ON_INFILL)}
    body["input_prefix"], body["input_suffix"] = body.pop("prompt"), body.pop("suffix")
    if bytes(body.get("stop", b"")).startswith(b'"'):
        body["stop"] = [body["stop"]]
    return encoded(body, "n_predict", parsed, target), that_matter(fields, _NOT_ON_INFILL)


def for_mistral(parsed: ParsedRequest, target: Target) -> tuple[bytes, tuple[str, ...]]:
    body = renamed(parsed.fields, _MISTRALS_NAMES)
    others = [name for name in parsed.fields if name not in (*_MISTRALS_NAMES, *_SET_APART)]
    return encoded(body, "max_tokens", parsed, target), that_matter(parsed.fields, others)


def encoded(body: Json, limit_name: str, parsed: ParsedRequest, target: Target) -> bytes:
    """With the backend's own name for the model, and the limit that holds for this attempt."""
    limit = parsed.max_tokens if target.max_tokens is None else target.max_tokens
    own = {"model": target.capabilities.model, limit_name: limit}
    return msgspec.json.encode(body | {name: value for name, value in own.items() if value is not None})


def renamed(fields: Fields, names: Mapping[str, str]) -> Json:
    return {names[name]: raw for name, raw in fields.items() if name in names and bytes(raw) not in (b"null", b"[]")}


def that_matter(fields: Fields, names: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in names if bytes(fields.get(name, b"null")) not in _NOTHING)
