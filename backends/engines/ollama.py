"""Ollama, through its own API: its copy of OpenAI's can neither set the context nor be kept from cutting a prompt."""

from __future__ import annotations

import re

from backends.config import BackendConfig
from backends.engines import ollama_requests
from backends.engines.answers import at, count_at, list_at, text_at
from backends.engines.engine import Engine, Get
from backends.engines.gguf_model import LONGEST_DEFAULT_CONTEXT, LONGEST_DEFAULT_EMBEDDING_CONTEXT
from backends.interface import Capabilities

_FIRST_THAT_REFUSES = (0, 12, 6)
"""Earlier versions ignore `truncate` and `shift` (ollama/ollama#12582)."""
_TOO_OLD = "this version of Ollama cannot be kept from cutting long prompts. Upgrade it to 0.12.6 or later"


async def probe(get: Get, config: BackendConfig) -> Capabilities | None:
    name, notes = config.model, []
    if name is None:
        listed = [text_at(each, "name") for each in list_at(await get("/api/tags"), "models")]
        name = next(iter(listed), None)
        if len(listed) > 1:
            notes.append(f"it serves several models, and the first, {name}, is used. Set `model` to choose")
    if not name or not isinstance(shown := await get("/api/show", {"model": name}), dict):
        return None
    abilities = list_at(shown, "capabilities")
    embeds = "embedding" in abilities and "completion" not in abilities
    version = tuple(map(int, re.findall(r"\d+", text_at(await get("/api/version"), "version") or "")[:3]))
    is_too_old = any(version) and version < _FIRST_THAT_REFUSES  # a build from source calls itself 0.0.0
    thinks = "thinking" in abilities
    return Capabilities(
        model=name,
        supports={
            "forced_tool_use": True,
            "reasoning": thinks,
            "reasoning_levels": text_at(shown, "details", "family") in ("gptoss", "gpt-oss"),
            "remote": text_at(shown, "remote_host") is not None,
        },
        serves=("embedding" if embeds else "chat") if abilities else None,
        context=_context(shown, LONGEST_DEFAULT_EMBEDDING_CONTEXT if embeds else LONGEST_DEFAULT_CONTEXT),
        cuts_long_prompts=is_too_old,
        tools="tools" in abilities if abilities else None,
        images="vision" in abilities if abilities else None,
        options=ollama_requests.OPTIONS | (ollama_requests.THINKING_OPTIONS if thinks else frozenset()),
        notes=(*notes, *[_TOO_OLD] * is_too_old),
    )


def _context(shown: object, longest_default: int) -> int:
    """What its Modelfile asks for, or else what it was trained on, within reason."""
    facts = at(shown, "model_info")
    trained = count_at(facts, f"{text_at(facts, 'general.architecture')}.context_length")
    own = re.search(r"^num_ctx\s+([1-9]\d*)\s*$", text_at(shown, "parameters") or "", re.MULTILINE)
    wanted = int(own[1]) if own else longest_default
    return min(wanted, trained or wanted)


async def context_in_force(get: Get, model: str) -> int | None:
    """Of a model that is loaded."""
    names = (model.lower(), f"{model.lower()}:latest")
    loaded = list_at(await get("/api/ps"), "models")
    return next((count_at(each, "context_length") for each in loaded if str(at(each, "name")).lower() in names), None)


ENGINE = Engine(probe, translate=ollama_requests.translate, context_in_force=context_in_force)
