"""vLLM's server. To have Stoker launch it, there is `command`."""

from __future__ import annotations

from backends.config import BackendConfig
from backends.engines.answers import count_at, list_at, model_entry, text_at
from backends.engines.engine import Engine, Get
from backends.interface import Capabilities


async def probe(get: Get, config: BackendConfig) -> Capabilities | None:
    listing = await get("/v1/models")
    entry = model_entry(listing, config.model)
    if not (name := text_at(entry, "id")):
        return None
    if config.model not in (None, name):
        return Capabilities(model=config.model, notes=(f"it does not list {config.model}, but {name}. Check `model`",))
    # A LoRA adapter has the context of the model that it is applied to.
    entries = [entry, *(each for each in list_at(listing, "data") if text_at(each, "id") == text_at(entry, "parent"))]
    context = next(filter(None, (count_at(each, "max_model_len") for each in entries)), None)
    return Capabilities(model=name, context=context)


ENGINE = Engine(probe, best_for=("agent", "batch", "long_context"))
