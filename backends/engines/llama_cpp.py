"""llama.cpp's `llama-server`."""

from __future__ import annotations

import re
from urllib.parse import quote

from backends.config import BackendConfig
from backends.engines.answers import at, count_at, flag_at, model_entry, text_at
from backends.engines.arguments import option
from backends.engines.engine import Engine, Get, Launch, Sizing
from backends.interface import Capabilities


def prepare(config: BackendConfig) -> Launch:
    from backends.engines import llama_launch  # a gateway that launches nothing needs no planner

    return llama_launch.prepare(config)


def foresee(config: BackendConfig) -> Sizing | None:
    from backends.engines import llama_launch

    return llama_launch.foresee(config)


async def has_started(get: Get) -> bool:
    return await get("/health") is not None


async def can_compute(get: Get) -> bool:
    """After Metal has run out of memory, every request gets a 500 while /health stays green."""
    if await get("/v1/completions", {"prompt": "1", "max_tokens": 1}) is not None:
        return True
    return await get("/v1/embeddings", {"input": "1"}) is not None


async def probe(get: Get, config: BackendConfig) -> Capabilities | None:
    props = await get("/props")
    if not isinstance(props, dict):
        return None
    model = text_at(model_entry(await get("/v1/models"), config.model), "id")
    if text_at(props, "role") == "router":  # it has several models, and loads the one that it is asked about
        model = config.model or model
        props = await get(f"/props?model={quote(model or '', safe='')}")
        if not count_at(props, "default_generation_settings", "n_ctx"):
            return None
    # A template that lists tools but cannot show a call has its calls come back as plain text.
    caps = at(props, "chat_template_caps")
    tools = flag_at(caps, "supports_tools") and flag_at(caps, "supports_tool_calls")
    return Capabilities(
        model=model,
        context=count_at(props, "default_generation_settings", "n_ctx"),
        tools=tools,
        images=flag_at(props, "modalities", "vision"),
        needs_strict_roles="system" in (text_at(props, "chat_template") or "") and not await _keeps_order(get, model),
        slots=count_at(props, "total_slots"),
        slots_share_context=config.is_launched and option(config.args, "--no-kv-unified", "-no-kvu") is None,
    )


async def _keeps_order(get: Get, model: str | None) -> bool:
    """Some templates refuse an agent's late system message, and others silently drop it or move it to the top."""
    roles = ("system", "system", "user", "assistant", "user", "system", "user", "user")
    words = [f"word{index}" for index in range(len(roles))]
    messages = [{"role": role, "content": word} for role, word in zip(roles, words, strict=True)]
    prompt = text_at(await get("/apply-template", {"model": model, "messages": messages}), "prompt")
    return re.findall(r"word\d", prompt or "") == words


ENGINE = Engine(
    probe,
    prepare,
    has_started,
    can_compute,
    reuses_connection_after_stream=False,  # it closes one without saying so, and the next request on it is lost
    foresee=foresee,
    best_for=("chat", "embedding"),
    predicts_speed=True,
    saves_state=True,
    rebuilds_tools=True,
)
