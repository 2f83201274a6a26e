"""Any other server with OpenAI's API. It can only be attached."""

from __future__ import annotations

from dataclasses import replace

from backends.config import BackendConfig
from backends.engines import llama_cpp, lm_studio, ollama
from backends.engines.answers import count_at, list_at, model_entry, text_at
from backends.engines.engine import Engine, Get
from backends.interface import Capabilities

_CONTEXT_FIELDS = ("max_model_len", "context_length", "context_window")
_SERVER_OF_OWNER = {
    "library": "ollama",
    "organization_owner": "lm-studio",
    "llamacpp": "llama.cpp",
    "me": "llama-cpp-python",
    "sglang": "sglang",
    "vllm": "vllm",
}
"""By the `owned_by` with which each lists its models."""
_REFUSE_LONG_PROMPTS = ("llama.cpp", "sglang", "vllm")
_TELL_CONTEXT_ELSEWHERE = {"llama.cpp": llama_cpp.probe, "lm-studio": lm_studio.probe}


async def probe(get: Get, config: BackendConfig) -> Capabilities | None:
    listing = await get("/v1/models")
    entry = model_entry(listing, config.model)
    name = text_at(entry, "id")
    if not name:
        return None
    server = await _recognise(get, entry)
    known = Capabilities(config.model or name, server, cuts_long_prompts=server not in _REFUSE_LONG_PROMPTS)
    if server == "ollama" and await get("/api/version"):  # a proxy may pass on only OpenAI's paths
        own = await ollama.probe(get, config.model_copy(update={"model": known.model}))
        if own and not own.cuts_long_prompts:
            known = replace(known, supports={**own.supports, "forced_tool_use": False, "own_api": True})
    if known.model != name:  # another model's limits say nothing about this one
        return known
    context = next(filter(None, (count_at(entry, key) for key in _CONTEXT_FIELDS)), None)
    if not context and (ask := _TELL_CONTEXT_ELSEWHERE.get(server)):
        told = await ask(get, config.model_copy(update={"model": name}))
        context = told.context if told else None
    notes = []
    if config.model is None and len(list_at(listing, "data")) > 1:
        notes.append(f"it serves several models, and the first, {name}, is used. Set `model` to choose")
    if server == "ollama":
        notes.append("this is Ollama, whose OpenAI API cuts long prompts. With `engine: ollama` it does not")
    elif not context and not config.context:
        notes.append("it does not tell its context size, and some servers cut a long prompt short. Set `context`")
    return replace(known, context=context, notes=tuple(notes))


async def _recognise(get: Get, entry: object) -> str:
    if server := _SERVER_OF_OWNER.get(text_at(entry, "owned_by") or ""):
        return server
    # Ollama gives a model from outside its library its publisher as the owner, and every model a tag.
    has_tag = ":" in (text_at(entry, "id") or "")
    return "ollama" if has_tag and text_at(await get("/api/version"), "version") else ""


ENGINE = Engine(probe, is_local=False, cuts_long_prompts=True)
