"""llama.cpp's `llama-server`."""

from __future__ import annotations

import re
from pathlib import Path

from backends.config import BackendConfig
from backends.engines.answers import at, count_at, flag_at, model_entry, text_at
from backends.engines.arguments import option
from backends.engines.engine import Engine, Get, Launch, Sizing
from backends.engines.gguf_model import GgufModel, fetch_model
from backends.engines.llama_state import savable
from backends.interface import Abilities
from backends.llama_binary import find_llama_server, supported_flags
from backends.models.errors import ModelError

_WHERE_SUPPORTED = (
    "--jinja",
    "--kv-unified",  # the slots share the context, so one request can use all of it
    "--no-context-shift",  # never drop part of a prompt to make room
    "--no-webui",
)
# Only at this level does it list its buffers. Builds from before the level was added, which are known by the lack of
# this flag, list them anyway, and would log prompts at level 4.
_TRACE, _HAS_TRACE = ("--log-verbosity", "4"), "--no-log-prefix"


def prepare(config: BackendConfig) -> Launch:
    from backends.engines.llama_sizing import LlamaSizing  # a gateway that launches nothing needs no planner

    binary = find_llama_server(config.binary)
    flags = supported_flags(binary)
    model = fetch_model(config)
    command = [str(binary), "--model", str(model.path), "--alias", model.name, "--ctx-size", str(model.context)]
    command += [flag for flag in _WHERE_SUPPORTED if flag in flags]
    if config.chat_template:
        command += ["--chat-template-file", str(Path(config.chat_template).expanduser())]
    if model.serves != "chat":
        command += _pooling(model)
    elif model.projector:
        command += ["--mmproj", str(model.projector)]
    if _HAS_TRACE in flags:
        command += _TRACE
    sizing = LlamaSizing(config, model.header, binary, flags, command[1:])
    state = savable(config, model, binary, flags)
    return Launch(command, "LLAMA_API_KEY", sizing, serves=model.serves, context=model.context, savable=state)


def foresee(config: BackendConfig) -> Sizing | None:
    from backends.engines.llama_sizing import LlamaSizing
    from backends.models.resolve import header_for, local_gguf

    assert config.model
    if local_gguf(config.model):
        return None
    try:
        header = header_for(config.model)
    except ModelError:  # fetching it may still work, or will say what is wrong
        return None
    return LlamaSizing(config, header, find_llama_server(config.binary))


def _pooling(model: GgufModel) -> list[str]:
    # An input longer than a batch fails.
    batch = ["--batch-size", str(model.context), "--ubatch-size", str(model.context)]
    if model.serves == "rerank":
        return ["--reranking", *batch]
    has_own_pooling = model.header.serves == "embedding"
    return ["--embeddings", *batch, *([] if has_own_pooling else ["--pooling", "mean"])]


async def is_ready(get: Get) -> bool:
    return await get("/health") is not None


async def probe(get: Get, config: BackendConfig) -> Abilities | None:
    props = await get("/props")
    if not isinstance(props, dict):
        return None
    # A template that lists tools but cannot show a call has its calls come back as plain text.
    caps = at(props, "chat_template_caps")
    tools = flag_at(caps, "supports_tools") and flag_at(caps, "supports_tool_calls")
    return Abilities(
        model=text_at(model_entry(await get("/v1/models"), config.model), "id"),
        context=count_at(props, "default_generation_settings", "n_ctx"),
        tools=tools,
        images=flag_at(props, "modalities", "vision"),
        needs_strict_roles="system" in (text_at(props, "chat_template") or "") and not await _keeps_order(get),
        slots=count_at(props, "total_slots"),
        slots_share_context=config.is_launched and option(config.args, "--no-kv-unified", "-no-kvu") is None,
    )


async def _keeps_order(get: Get) -> bool:
    """Some templates refuse an agent's late system message, and others silently drop it or move it to the top."""
    roles = ("system", "system", "user", "assistant", "user", "system", "user", "user")
    words = [f"word{index}" for index in range(len(roles))]
    messages = [{"role": role, "content": word} for role, word in zip(roles, words, strict=True)]
    prompt = text_at(await get("/apply-template", {"messages": messages}), "prompt")
    return re.findall(r"word\d", prompt or "") == words


# It closes a connection after a stream without saying so, and the next request on it is lost.
ENGINE = Engine(probe, prepare, is_ready, reuses_connection_after_stream=False, foresee=foresee)
