"""SGLang's server."""

from __future__ import annotations

import sys
from pathlib import Path

from backends.config import BackendConfig
from backends.engines.answers import count_at, flag_at, list_at, model_entry, text_at
from backends.engines.arguments import option, service_of
from backends.engines.engine import Engine, Get, Launch
from backends.engines.environment import download_settings
from backends.engines.sglang_sizing import SglangSizing
from backends.interface import Capabilities

# SGLang takes its key only as an argument. Adding it inside the process keeps it out of `ps`.
_MAIN = (
    "import os, runpy, sys; sys.argv[1:1] = ['--api-key', os.environ.pop('STOKER_ENGINE_KEY')]; "
    "runpy.run_module('sglang.launch_server', run_name='__main__', alter_sys=True)"
)
_NO_CACHE_REPORT = (
    "SGLang runs without --enable-cache-report, so Stoker asks for cached-token counts in each request. "
    "Older versions ignore that: start it with the flag"
)
_NO_TOOL_PARSER = (
    "SGLang has no tool-call parser for this model, so requests with tools go elsewhere. "
    "If the model can call tools, start it with --tool-call-parser NAME"
)


def prepare(config: BackendConfig) -> Launch:
    assert config.model
    folder = Path(config.model).expanduser()
    command = [str(Path(config.python or sys.executable).expanduser()), "-c", _MAIN]
    if folder.exists():
        command += ["--model-path", str(folder), "--served-model-name", folder.name.replace(":", "-")]
    else:
        command += ["--model-path", config.model.removeprefix("hf:")]
    command += ["--enable-cache-report", "--sleep-on-idle"]
    serves = service_of(config)
    if serves in (None, "chat"):
        for parser in ("--tool-call-parser", "--reasoning-parser"):
            if option(config.args, parser) is None:  # older versions refuse `auto`, even if it is then overridden
                command += [parser, "auto"]
    else:
        command += ["--is-embedding"]
    if config.context:
        command += ["--context-length", str(config.context)]
    if config.chat_template:
        command += ["--chat-template", str(Path(config.chat_template).expanduser())]
    env = download_settings(r"HF_\w+|SGLANG_(?!\w*KEY)\w+")  # it downloads its own model
    env |= {"PYTHONSAFEPATH": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return Launch(command, "STOKER_ENGINE_KEY", SglangSizing(config), env, serves, config.context)


async def probe(get: Get, config: BackendConfig) -> Capabilities | None:
    entry = model_entry(await get("/v1/models"), config.model)
    if entry is None:
        return None
    settings = await get("/server_info") or await get("/get_server_info")
    model = await get("/model_info") or await get("/get_model_info")
    generates = flag_at(model, "is_generation")
    is_told = isinstance(settings, dict) and generates is not False
    # A parser that was detected late shows only among the model's facts.
    parsers = {text_at(model, "tool_call_parser"), text_at(settings, "tool_call_parser")} - {None, "auto"}
    tools = bool(parsers) if is_told else None
    lacks_cache_report = is_told and flag_at(settings, "enable_cache_report") is False
    slots = [count_at(each, "effective_max_running_requests_per_dp") for each in list_at(settings, "internal_states")]
    limits = (count_at(entry, "max_model_len"), count_at(settings, "max_total_num_tokens"))
    return Capabilities(
        model=text_at(entry, "id"),
        serves=None if generates is None else "chat" if generates else "embedding",
        context=min(filter(None, limits), default=None),
        tools=tools,
        images=flag_at(model, "has_image_understanding"),
        slots=sum(filter(None, slots)) or count_at(settings, "max_running_requests"),
        request_fields={"return_cached_tokens_details": True} if lacks_cache_report else {},
        notes=(_NO_CACHE_REPORT,) * lacks_cache_report + (_NO_TOOL_PARSER,) * (tools is False),
    )


ENGINE = Engine(probe, prepare, best_for=("agent", "batch", "long_context"))
