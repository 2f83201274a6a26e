"""Cache prediction, diagnosis and repair on a real engine, through a running Stoker.

Real agent conversations are replayed turn by turn: untouched, then with each fault put into every turn. Each replay
has its own name in its messages and tools, so it starts cold. Answers are one token long, which makes a request's
duration its time to first token.
"""

import argparse
import gzip
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from tests.support.gateways import Gateway, InProcess, until

Json = dict[str, Any]
Fault = Callable[[Json, random.Random, int], Json]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYOUTS = ("tools-last", "tools-first", "sorted-keys")
NAMES = ("North", "South", "East", "West", "Main")
TINY_TOKENS = 64
TEMPLATE = r"""
{%- set listing -%}
{%- if tools -%}
{{- '\n\nYou may call these functions, each as JSON inside <tool_call></tool_call>:\n' -}}
{%- for tool in tools -%}
{%- if layout == 'sorted-keys' -%}{{- ordered(tool) -}}{%- else -%}{{- tool | tojson -}}{%- endif -%}{{- '\n' -}}
{%- endfor -%}
{%- endif -%}
{%- endset -%}
{%- set has_system = messages[0].role == 'system' -%}
{%- set system = messages[0].content if has_system else '' -%}
{{- '<|im_start|>system\n' + (listing + system if layout == 'tools-first' else system + listing) + '<|im_end|>\n' -}}
{%- for message in (messages[1:] if has_system else messages) -%}
{{- '<|im_start|>' + message.role + '\n' + (message.content or '') -}}
{%- for call in message.tool_calls or [] -%}
{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
{{- (call.function.arguments | tojson) + '}\n</tool_call>' -}}
{%- endfor -%}
{{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}
"""
ORDERED = """
{%- macro ordered(value) -%}
{%- if value is mapping -%}
{{- '{' -}}{%- for key, inner in value | dictsort -%}{{- key + ': ' + ordered(inner) + ', ' -}}{%- endfor -%}{{- '}' -}}
{%- else -%}{{- value | tojson -}}{%- endif -%}
{%- endmacro -%}
"""


@dataclass(frozen=True)
class Served:
    is_first: bool
    prompt_tokens: int
    cached_tokens: int
    predicted_tokens: int
    cause: str | None
    seconds: float

    def is_predicted(self, slack_tokens: int = 0) -> bool:
        return abs(self.predicted_tokens - self.cached_tokens) <= max(self.cached_tokens / 10, slack_tokens)


def untouched(body: Json, chance: random.Random, number: int) -> Json:
    return body


def timestamp(body: Json, chance: random.Random, number: int) -> Json:
    now = datetime(2024, 5, 15, 15) + timedelta(seconds=30 * number + chance.randrange(30))
    system, *rest = body["messages"]
    return body | {"messages": [system | {"content": f"Current time: {now}\n{system['content']}"}, *rest]}


def reordered_keys(body: Json, chance: random.Random, number: int) -> Json:
    def mixed(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: mixed(value[key]) for key in chance.sample(list(value), len(value))}

    return body | {"tools": [mixed(tool) for tool in body["tools"]]}


def changed_tool(body: Json, chance: random.Random, number: int) -> Json:
    tools = json.loads(json.dumps(body["tools"]))
    advice = chance.sample(["Ask first.", "Be brief.", "It is slow.", "Never guess.", "Check twice.", "Stay calm."], 3)
    chance.choice(tools)["function"]["description"] += " " + " ".join(advice)
    return body | {"tools": tools}


def shuffled_tools(body: Json, chance: random.Random, number: int) -> Json:
    return body | {"tools": chance.sample(body["tools"], len(body["tools"]))}


FAULTS: dict[str, tuple[Fault, str | None]] = {
    "Clean": (untouched, None),
    "Timestamp": (timestamp, "volatile_text"),
    "Reordered keys": (reordered_keys, "key_order"),
    "Changed tool": (changed_tool, "tools_changed"),
    "Shuffled tools": (shuffled_tools, "tool_order"),
}


def template_in(folder: Path, layout: str) -> str:
    path = folder / f"{layout}.jinja"
    path.write_text(f"{{%- set layout = '{layout}' -%}}{ORDERED}{TEMPLATE}")
    return str(path)


def configured(backend: Json, **cache: bool) -> Json:
    return {"backends": {"engine": backend}, "cache": cache}


def set_repair(gateway: Gateway, repair: bool) -> None:
    """The reload keeps the engine running. A route of a new name shows that it is done."""
    route = f"repair-{repair}".lower()
    routes = {name: {"backends": ["engine"]} for name in ("auto", route)}
    gateway.save(gateway.config | {"cache": gateway.config["cache"] | {"repair": repair}, "routes": routes})
    until(lambda: route.encode() in gateway.request("/v1/models").body, 30)


def requests_of(conversation: Json, name: str) -> list[Json]:
    def renamed(tools: list[Json]) -> list[Json]:
        return [each | {"function": each["function"] | {"name": name + each["function"]["name"]}} for each in tools]

    def signed(message: Json) -> Json:
        if message.get("tool_calls"):
            return message | {"tool_calls": renamed(message["tool_calls"])}
        return message | {"content": f"{name}: {message['content']}"}

    messages, tools = list(map(signed, conversation["messages"])), renamed(conversation["tools"])
    answers = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return [{"messages": messages[:at], "tools": tools} for at in answers]


def ask(gateway: Gateway, body: Json, is_first: bool = False) -> Served:
    began = time.monotonic()
    reply = gateway.chat(**body, max_tokens=1, temperature=0)
    seconds = time.monotonic() - began
    assert reply.status == 200, reply.body
    record = gateway.record(reply.id)
    usage, cache = record["usage"], record["cache"]
    counts = usage["prompt_tokens"], usage["cached_tokens"], cache["predicted_tokens"]
    return Served(is_first, *counts, cache.get("miss_cause"), seconds)


def replay(gateway: Gateway, conversations: list[Json], name: str, fault: Fault) -> list[Served]:
    chance, served, last = random.Random(fault.__name__), [], None
    for conversation in conversations:
        for turn, clean in enumerate(requests_of(conversation, name)):
            body = fault(clean, chance, len(served))
            while fault not in (untouched, timestamp) and json.dumps(body["tools"]) == last:
                body = fault(clean, chance, len(served))
            last = json.dumps(body["tools"])
            served.append(ask(gateway, body, is_first=not turn))
    return served


def hit_rate(served: list[Served]) -> float:
    return sum(each.cached_tokens for each in served) / sum(each.prompt_tokens for each in served)


def trimmed(conversation: Json, options: argparse.Namespace) -> Json:
    system, *messages = conversation["messages"]
    answers = [at for at, message in enumerate(messages) if message["role"] == "assistant"][: options.turns]
    cut = [each | {"content": (each.get("content") or "")[: options.message_chars]} for each in messages]
    return {
        "tools": sorted(conversation["tools"], key=lambda tool: len(json.dumps(tool)))[: options.tools],
        "messages": [system | {"content": system["content"][: options.system_chars]}, *cut[: answers[-1] + 1]],
    }


def backend_of(options: argparse.Namespace, folder: Path) -> Json:
    backend = {"engine": options.engine, "model": options.model, "context": options.context, "tools": True}
    backend["chat_template"] = template_in(folder, options.layout)
    if options.engine == "llama.cpp":
        return backend | {"args": ["-t", "1"]}
    on_cpu = "--device cpu --attention-backend torch_native --max-total-tokens 65536 --nccl-port 29518"
    return backend | {"python": str(options.python.absolute()), "args": [*on_cpu.split(), "--tool-call-parser", "qwen"]}


def show(label: str, served: list[Served], cause: str | None) -> None:
    later = [each for each in served if not each.is_first]
    named = f"{sum(each.cause == cause for each in later)}/{len(later)} {cause or 'no miss'}"
    predicted = f"{sum(each.is_predicted() for each in served)}/{len(served)}"
    first_token_seconds = statistics.median(each.seconds for each in later)
    print(f"| {label} | {hit_rate(served):.1%} | {named} | {predicted} | {first_token_seconds:.2f} s |", flush=True)


def measure(gateway: Gateway, conversations: list[Json]) -> None:
    print("| Replay | Hit rate | Later turns named | Predicted within 10% | Median first token |")
    print("|---|---|---|---|---|")
    set_repair(gateway, False)
    replays = {}
    for name, (label, (fault, cause)) in zip(NAMES, FAULTS.items(), strict=True):
        replays[label] = replay(gateway, conversations, name, fault)
        show(label, replays[label], cause)
    set_repair(gateway, True)
    repaired = replay(gateway, conversations, "Front", shuffled_tools)
    show("Shuffled tools, repaired", repaired, None)

    print(f"\nRepair restores {hit_rate(repaired) / hit_rate(replays['Clean']):.1%} of the clean hit rate.")
    every = [each for served in (*replays.values(), repaired) for each in served]
    sizes = [each.prompt_tokens for each in every]
    print(f"Prompts have {min(sizes)} to {max(sizes)} tokens. Predicted within 10%:")
    for label, served in {
        "all turns": every,
        f"hits of {TINY_TOKENS} tokens or more": [each for each in every if each.cached_tokens >= TINY_TOKENS],
        "smaller hits": [each for each in every if each.cached_tokens < TINY_TOKENS],
    }.items():
        worst = max((abs(each.predicted_tokens - each.cached_tokens) for each in served), default=0)
        print(f"- {label}: {sum(each.is_predicted() for each in served)}/{len(served)}, at worst {worst} tokens off")


def across_a_restart(gateway: InProcess, conversation: Json) -> Served:
    *_, before, after = requests_of(conversation, "Night")
    with gateway:
        ask(gateway, before)
    with gateway:
        return ask(gateway, after)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds conversations.jsonl.gz")
    parser.add_argument("--engine", choices=("llama.cpp", "sglang"), default="llama.cpp")
    parser.add_argument("--layout", choices=LAYOUTS, default=LAYOUTS[0], help="how the chat template lists tools")
    parser.add_argument("--model", default=MODEL, help="one that speaks ChatML")
    parser.add_argument("--python", type=Path, default=Path(".tools/sglang/python"), help="the one that has SGLang")
    sizes = {"conversations": 3, "turns": 4, "tools": 4, "system-chars": 800, "message-chars": 300, "context": 8192}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--seed", type=int, default=0, help="picks the conversations")
    options = parser.parse_args()
    with gzip.open(options.data / "conversations.jsonl.gz") as file:
        lines = random.Random(options.seed).sample(file.readlines(), options.conversations)
    conversations = [trimmed(json.loads(line), options) for line in lines]

    with tempfile.TemporaryDirectory() as folder:
        backend = backend_of(options, Path(folder))
        with InProcess(folder, configured(backend)) as gateway:
            measure(gateway, conversations)
        for persist in (False, True) if options.engine == "llama.cpp" else ():
            served = across_a_restart(InProcess(folder, configured(backend, persist=persist)), conversations[0])
            counts = f"{served.cached_tokens} of {served.prompt_tokens} tokens cached"
            print(f"After a restart, persist {persist}: {counts}, {served.predicted_tokens} predicted")


if __name__ == "__main__":
    main()
