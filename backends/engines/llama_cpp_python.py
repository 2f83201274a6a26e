"""llama-cpp-python's own server."""

from __future__ import annotations

import sys
from pathlib import Path

from backends.config import BackendConfig
from backends.engines.answers import model_entry, text_at
from backends.engines.arguments import option
from backends.engines.engine import Engine, Get, Launch, LaunchError
from backends.engines.gguf_model import fetch_model
from backends.engines.weights_in_ram import WeightsInRam
from backends.interface import Capabilities

_NOTE = (
    "llama-cpp-python reports no cached tokens, and no usage in streams, so those are estimated or unknown. "
    "`engine: llama.cpp` runs the same model and reports both"
)


def prepare(config: BackendConfig) -> Launch:
    if config.chat_template or config.vram is not None or config.serves == "rerank":
        raise LaunchError(
            "cannot be launched: llama-cpp-python's server has no `chat_template`, `vram` or reranking. "
            "Use `engine: llama.cpp`."
        )
    model = fetch_model(config)
    command = [str(Path(config.python or sys.executable).expanduser()), "-m", "llama_cpp.server"]
    command += ["--model", str(model.path), "--model_alias", model.name, "--n_ctx", str(model.context)]
    # By default a new request cuts off the stream before it.
    command += ["--interrupt_requests", "false", "--n_gpu_layers", "-1"]
    if model.serves == "embedding":
        # It cuts an input down to one batch without a word.
        command += ["--embedding", "true", "--n_batch", str(model.context), "--n_ubatch", str(model.context)]
    own_context = option(config.args, "--n_ctx") or ""
    context = int(own_context) if own_context.isdecimal() else model.context
    sizing = WeightsInRam(model.header.total_bytes)
    return Launch(command, "API_KEY", sizing, {"PYTHONSAFEPATH": "1"}, model.serves, context or None)


async def probe(get: Get, config: BackendConfig) -> Capabilities | None:
    model = text_at(model_entry(await get("/v1/models"), config.model), "id")
    if not model:
        return None
    # Only its function-calling chat formats turn a call into `tool_calls`.
    tools = "function" in (option(config.args, "--chat_format") or "")
    images = option(config.args, "--clip_model_path") is not None
    return Capabilities(model=model, tools=tools, images=images, slots=1, notes=(_NOTE,))


# Asking for its models takes the model's lock, which ends a stream that another client is reading.
ENGINE = Engine(probe, prepare, ping_path="/openapi.json", cuts_long_prompts=True)
