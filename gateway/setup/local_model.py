"""Which model on disk to serve, and with how long a context."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from backends.models.discovery import Found
from backends.placement.hardware import Hardware
from backends.placement.planner import Plan, plan

GIB = 2**30
AGENT_CONTEXT = 32768
"""A coding agent's first request alone can take half of this."""
_AGENT_PARAMETERS = 3e9
_CONTEXTS = (2 * AGENT_CONTEXT, AGENT_CONTEXT, 16384, 8192, 4096)
_LEAST_TOKENS_PER_S = 3
_LEAST_SPEED_SHARE = 0.8
"""A context beyond an agent's needs may push weights off the GPU. It is taken only if this much speed is left."""
_RAM_SHARE = 0.9
"""What is free will differ a little when the model is loaded."""
_SUGGESTIONS = (  # the memory that each needs with an agent's context, its name, and its download
    (24 * GIB, "hf:unsloth/Qwen3-30B-A3B-Instruct-2507-GGUF:Q4_K_M", "19 GB"),
    (8 * GIB, "hf:unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M", "2.5 GB"),
)


@dataclass(frozen=True, slots=True)
class Option:
    found: Found
    plan: Plan

    @property
    def parameters(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.found.header.tensors)

    @property
    def has_tools(self) -> bool:
        if self.found.only_in_ollama:
            return self.found.only_in_ollama.calls_tools
        template = self.found.header.chat_template or ""
        return "tools" in template and "tool_calls" in template  # it must list tools, and show a call

    @property
    def unfit_for_agents(self) -> str | None:
        if not self.has_tools:
            return "it cannot call tools"
        if self.plan.context < AGENT_CONTEXT:
            return f"its context is only {self.plan.context:,} tokens"
        return "it is too small" if self.parameters < _AGENT_PARAMETERS else None


def planned(found: Found, hardware: Hardware) -> Option:
    """With the longest context that fits, in memory if one does."""
    room = replace(hardware, ram_bytes=int(hardware.ram_bytes * _RAM_SHARE))
    contexts = dict.fromkeys(min(each, found.header.context_length or AGENT_CONTEXT) for each in _CONTEXTS)
    plans = [plan(found.header, context, room) for context in contexts]
    fitting = [each for each in plans if each.fits]
    best, *shorter = [each for each in fitting if not each.disk_bytes] or fitting or plans[-1:]
    if best.context > AGENT_CONTEXT and shorter:
        slows_it = best.decode_tokens_per_second < _LEAST_SPEED_SHARE * shorter[0].decode_tokens_per_second
        return Option(found, shorter[0] if slows_it else best)
    return Option(found, best)


def best_of(options: Iterable[Option]) -> Option | None:
    return max((option for option in options if option.plan.fits), key=_merit, default=None)


def suggestion(hardware: Hardware) -> str:
    """A model that can serve an agent on this machine."""
    memory_bytes = hardware.ram_bytes + sum(each.free_bytes for each in hardware.devices if not each.is_unified)
    needed_bytes, model, download = next((each for each in _SUGGESTIONS if each[0] <= memory_bytes), _SUGGESTIONS[-1])
    caveat = f", and needs {needed_bytes // GIB} GiB of free memory" if needed_bytes > memory_bytes else ""
    return f"For a local agent, use `model: {model}` with `engine: llama.cpp`. It is a download of {download}{caveat}."


def _merit(option: Option) -> tuple[float, ...]:
    """What matters most comes first. Without evidence, the model with more parameters is taken for the better."""
    template = option.found.header.chat_template or ""
    is_quick = option.plan.decode_tokens_per_second >= _LEAST_TOKENS_PER_S
    return (
        is_quick or not option.plan.disk_bytes,
        option.unfit_for_agents is None,
        option.found.only_in_ollama is None,
        option.has_tools,
        "tools" in template,  # it may call them, though it cannot be shown its own calls
        bool(template),
        is_quick,
        option.parameters,
        option.plan.decode_tokens_per_second,
    )
