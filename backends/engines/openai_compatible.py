"""Any other server with OpenAI's API, such as vLLM, Ollama or LM Studio. It can only be attached."""

from __future__ import annotations

from backends.config import BackendConfig
from backends.engines.answers import count_at, list_at, model_entry, text_at
from backends.engines.engine import Engine, Get
from backends.interface import Capabilities

_CONTEXT_FIELDS = ("max_model_len", "context_length", "context_window")


async def probe(get: Get, config: BackendConfig) -> Capabilities | None:
    listing = await get("/v1/models")
    entry = model_entry(listing, config.model)
    name = text_at(entry, "id")
    if not name:
        return None
    if config.model not in (None, name):  # another model's limits say nothing about this one
        return Capabilities(model=config.model)
    context = next(filter(None, (count_at(entry, key) for key in _CONTEXT_FIELDS)), None)
    notes = []
    if config.model is None and len(list_at(listing, "data")) > 1:
        notes.append(f"it serves several models, and the first, {name}, is used. Set `model` to choose")
    if not context and not config.context:
        notes.append("it does not tell its context size, and some servers cut a long prompt short. Set `context`")
    return Capabilities(model=name, context=context, notes=tuple(notes))


ENGINE = Engine(probe, is_local=False, cuts_long_prompts=True)
