"""llama.cpp's `llama-server`."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from backends.config import BackendConfig
from backends.engines.answers import at, count_at, flag_at, model_entry, text_at
from backends.engines.arguments import option
from backends.engines.engine import Engine, Get, Launch
from backends.engines.environment import inherited_environment
from backends.engines.gguf_model import GgufModel, fetch_model
from backends.engines.llama_state import savable
from backends.interface import Abilities
from backends.llama_binary import find_llama_server, supported_flags

MIB = 2**20
SMALLEST_MARGIN_MIB = 256
_WHERE_SUPPORTED = (
    "--jinja",
    "--kv-unified",  # the slots share the context, so one request can use all of it
    "--no-context-shift",  # never drop part of a prompt to make room
    "--no-webui",
)
_PLACEMENT_FLAGS = (
    "-ngl", "--gpu-layers", "--n-gpu-layers", "-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe", "-ot", "--override-tensor",
)  # fmt: skip


def prepare(config: BackendConfig) -> Launch:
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
    command += placement(config, model, binary, flags)
    state = savable(config, model, binary, flags)
    return Launch(command, "LLAMA_API_KEY", serves=model.serves, context=model.context, savable=state)


def _pooling(model: GgufModel) -> list[str]:
    # An input longer than a batch fails.
    batch = ["--batch-size", str(model.context), "--ubatch-size", str(model.context)]
    if model.serves == "rerank":
        return ["--reranking", *batch]
    has_own_pooling = model.header.serves == "embedding"
    return ["--embeddings", *batch, *([] if has_own_pooling else ["--pooling", "mean"])]


def placement(config: BackendConfig, model: GgufModel, binary: Path, flags: Collection[str]) -> list[str]:
    """Where the weights go. The engine's fitting moves experts to RAM first, and leaves a given context alone."""
    if option(config.args, *_PLACEMENT_FLAGS) is not None:
        return []
    if "--fit" not in flags:
        return ["--n-gpu-layers", "999", "--cpu-moe"] if model.header.is_moe and "--cpu-moe" in flags else []
    if config.vram is None or not (free_mib := _free_mib(binary, config)):
        return ["--fit", "on"]
    # The engine takes a margin to leave free on each device, not a share to use.
    unused_share = 1 - config.vram / MIB / sum(free_mib)
    margins_mib = [max(SMALLEST_MARGIN_MIB, round(free * unused_share)) for free in free_mib]
    return ["--fit", "on", "--fit-target", ",".join(map(str, margins_mib))]


def _free_mib(binary: Path, config: BackendConfig) -> list[int]:
    listing = subprocess.run(
        [binary, "--list-devices"],
        env={**inherited_environment(), **config.env},
        capture_output=True,
        text=True,
        timeout=60,
    )
    return [free for free in map(int, re.findall(r"(\d+) MiB free\)", listing.stdout)) if free]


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
ENGINE = Engine(probe, prepare, is_ready, reuses_connection_after_stream=False)
