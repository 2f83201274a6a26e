"""Time to first token on real llama.cpp, with and without `defer_tools`.

Each question has a catalogue of its own, and is followed by a second turn. Answers are one token long, which makes a
request's duration its time to first token.
"""

import argparse
import tempfile
from pathlib import Path
from random import Random
from statistics import median

from benchmarks import cache_live
from benchmarks.deferral import Case, cases, is_held_out, load, name_of
from benchmarks.routing_outcomes import print_head, print_row
from tests.support.gateways import Gateway, InProcess, in_order

TYPES = {"dict": "object", "float": "number", "tuple": "array"} | {
    name: name for name in ("array", "boolean", "integer")
}


def in_json_schema(value: object) -> object:
    """BFCL names types as Python and Java do, which llama.cpp refuses."""
    if not isinstance(value, dict):
        return value
    return {
        key: TYPES.get(inner, "string") if key == "type" and isinstance(inner, str) else in_json_schema(inner)
        for key, inner in value.items()
    }


def two_turns(gateway: Gateway, route: str, case: Case, tools: int) -> tuple[cache_live.Served, cache_live.Served]:
    others = [name_of(tool) for tool in case.tools if name_of(tool) not in case.needed]
    kept = {*case.needed, *others[: tools - len(case.needed)]}
    functions = [in_json_schema(tool["function"]) for tool in case.tools if name_of(tool) in kept]
    body = {"model": route, "tools": [{"type": "function", "function": each} for each in functions]}
    first = [{"role": "user", "content": case.question}]
    second = [*first, {"role": "assistant", "content": "Done."}, {"role": "user", "content": "Do that again."}]
    return cache_live.ask(gateway, body | {"messages": first}), cache_live.ask(gateway, body | {"messages": second})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds answers-bfcl.jsonl.gz")
    parser.add_argument("--model", default=cache_live.MODEL, help="one that speaks ChatML")
    for name, default in {"tools": 20, "questions": 3, "context": 8192, "threads": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    rows, pool = load(options.data)
    asked = cases([row for row in rows if is_held_out(row)], pool, 1, Random(0))[: options.questions]

    with tempfile.TemporaryDirectory() as folder:
        backend = {"engine": "llama.cpp", "model": options.model, "context": options.context, "tools": True}
        backend["chat_template"] = cache_live.template_in(Path(folder), "tools-last")
        backend["args"] = ["-t", str(options.threads)]
        routes = in_order("engine") | {"deferred": {"backends": ["engine"], "defer_tools": True}}
        with InProcess(folder, {"backends": {"engine": backend}, "routes": routes}) as gateway:
            gateway.chat(max_tokens=1)  # loads the model
            served = [[two_turns(gateway, route, case, options.tools) for route in routes] for case in asked]
    print_head("Tools", "Prompt tokens", "First turn", "Second turn")
    for label, turns in zip(("All sent", "Deferred"), zip(*served, strict=True), strict=True):
        firsts, seconds = zip(*turns, strict=True)
        times = (f"{median(each.seconds for each in turn):.2f} s" for turn in (firsts, seconds))
        print_row(label, f"{median(each.prompt_tokens for each in firsts):,.0f}", *times)


if __name__ == "__main__":
    main()
