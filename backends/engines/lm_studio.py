"""LM Studio's server, as https://lmstudio.ai/docs/developer/rest describes it."""

from __future__ import annotations

from dataclasses import replace

from backends.config import BackendConfig
from backends.engines.answers import at, count_at, flag_at, list_at, text_at
from backends.engines.engine import Engine, Get
from backends.interface import Capabilities

_NOT_LOADED = (
    "LM Studio has not loaded this model, so the context that it will get is not known. Load it, or set `context`"
)


async def probe(get: Get, config: BackendConfig) -> Capabilities | None:
    """`tools` stays unknown for a model that was not trained for them: LM Studio then prompts it for calls."""
    models = [each for entry in list_at(await get("/api/v1/models"), "models") for each in _described(entry)]
    models = models or [_described_before_0_4(entry) for entry in list_at(await get("/api/v0/models"), "data")]
    if config.model:
        models = [each for each in models if each.model == config.model]
    wanted = config.serves or "chat"
    found = min(models, key=lambda each: (each.serves != wanted, each.context is None), default=None)
    return found and (found if found.context or config.context else replace(found, notes=(_NOT_LOADED,)))


def _described(entry: object) -> list[Capabilities]:
    """Each loaded instance under its own name, and then the model under its key."""
    model = Capabilities(
        model=text_at(entry, "key"),
        serves="embedding" if text_at(entry, "type") == "embedding" else "chat",
        tools=flag_at(entry, "capabilities", "trained_for_tool_use") or None,
        images=flag_at(entry, "capabilities", "vision"),
    )
    return [
        replace(
            model,
            model=name,
            context=count_at(instance, "config", "context_length"),
            slots=count_at(instance, "config", "parallel"),
        )
        for instance in list_at(entry, "loaded_instances") or [None]
        for name in (text_at(instance, "id") or model.model, model.model)
    ]


def _described_before_0_4(entry: object) -> Capabilities:
    kind = at(entry, "type")
    return Capabilities(
        model=text_at(entry, "id"),
        serves="embedding" if kind == "embeddings" else "chat",
        context=count_at(entry, "loaded_context_length"),
        tools="tool_use" in list_at(entry, "capabilities") or None,
        images=kind == "vlm",
    )


# Whether it refuses a long prompt or leaves out its middle is a setting of each model.
ENGINE = Engine(probe, cuts_long_prompts=True)
