"""Conversations shaped like those of Claude Code and Codex, and the same as chat: about 100 KB, half of it preamble."""

import json
import random
from collections.abc import Iterator

from benchmarks.overhead_upstream import MODEL

_WORDS = (
    "the", "file", "test", "returns", "error", "line", "value", "config", "def", "import", "self", "path\n", '"x"',
)  # fmt: skip
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_TOOLS, _FIRST_STEPS, _TURNS = 20, 10, 21


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def text(rng: random.Random, words: int) -> str:
    return f"{rng.getrandbits(64):x} " + " ".join(rng.choices(_WORDS, k=words))


def _function(rng: random.Random, number: int) -> dict[str, object]:
    properties = {f"option_{each}": {"type": "string", "description": text(rng, 12)} for each in range(5)}
    schema = {"type": "object", "properties": properties, "required": ["option_0"], "additionalProperties": False}
    return {"name": f"tool_{number}", "description": text(rng, 200), "parameters": schema}


def _opening(endpoint: str, functions: list[dict[str, object]], system: str, question: str) -> dict[str, object]:
    """The history comes last, so that a turn can be appended to the bytes. TURN stands for what changes each time."""
    common, user = {"model": MODEL, "stream": True}, {"role": "user", "content": question}
    if endpoint == "messages":
        tools = [
            {"name": it["name"], "description": it["description"], "input_schema": it["parameters"]} for it in functions
        ]
        billing = {"type": "text", "text": "x-anthropic-billing-header: cc_entrypoint=cli; cch=TURN;"}
        options = {"max_tokens": 32000, "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
        blocks = [billing, {"type": "text", "text": system} | _BREAKPOINT]
        return common | options | {"tools": tools, "system": blocks, "messages": [user]}
    if endpoint == "responses":
        tools = [{"type": "function", "strict": False, **each} for each in functions]
        options = {"store": False, "reasoning": {"effort": "high"}, "client_metadata": {"turn_id": "TURN"}}
        return common | options | {"tools": tools, "instructions": system, "input": [user]}
    tools = [{"type": "function", "function": each} for each in functions]
    return common | {"tools": tools, "messages": [{"role": "system", "content": system}, user]}


def _step(endpoint: str, call_id: str, thought: str, output: str, is_last: bool = False) -> bytes:
    """A thought, a call and its result."""
    arguments = {"option_0": "main.py"}
    function = {"name": "tool_0", "arguments": json.dumps(arguments)}
    if endpoint == "messages":
        use = {"type": "tool_use", "id": call_id, "name": "tool_0", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output} | (_BREAKPOINT if is_last else {})
        said = [{"type": "thinking", "thinking": thought, "signature": ""}, use]
        items = [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    elif endpoint == "responses":
        items = [
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": thought}]},
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": output},
        ]
    else:
        calls = [{"id": call_id, "type": "function", "function": function}]
        said = {"role": "assistant", "content": "", "reasoning_content": thought, "tool_calls": calls}
        items = [said, {"role": "tool", "tool_call_id": call_id, "content": output}]
    return b"," + compact(items)[1:-1]


def coding_turns(endpoint: str, rng: random.Random) -> Iterator[bytes]:
    functions, system = [_function(rng, number) for number in range(_TOOLS)], text(rng, 2500)
    thoughts, outputs = [text(rng, 60) for _ in range(16)], [text(rng, rng.randint(20, 600)) for _ in range(16)]
    while True:
        body = compact(_opening(endpoint, functions, system, text(rng, 200)))[:-2]
        for number in range(_FIRST_STEPS + _TURNS):
            call_id = f"call_{rng.getrandbits(64):x}"
            step = (endpoint, call_id, f"{call_id} {rng.choice(thoughts)}", f"{call_id} {rng.choice(outputs)}")
            if number >= _FIRST_STEPS:
                yield body.replace(b"TURN", call_id.encode(), 1) + _step(*step, is_last=True) + b"]}"
            body += _step(*step)
