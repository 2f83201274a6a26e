"""What `defer_tools` saves, and whether the needed tools are found, through a running Stoker.

The scripted model calls the needed tools once it is shown them all. Until then it searches, knowing nothing of a tool
that it has not seen: twice with the user's message, or first with a query that real Granite writes from that message.
"""

import argparse
import json
import tempfile
import zlib
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import fmean

from tokenizers import Tokenizer

from benchmarks.cache_data import records
from benchmarks.routing_http import post
from benchmarks.routing_outcomes import print_head, print_row
from gateway.deferral.catalog import SEARCH_NAME
from tests.support.deferring import shown
from tests.support.gateways import Gateway, InProcess, in_order, local
from tests.support.upstreams import OpenAIUpstream, Turn

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
ASK_FOR_QUERY = "{}\n\nDo not answer that. In one short sentence, say what a software function for it would do."
CATALOGUE_TOOLS = 200
MAX_SEARCHES = 2
TURNS, CONVERSATIONS = 10, 20


@dataclass(frozen=True)
class Case:
    question: str
    needed: frozenset[str]
    tools: list[dict]
    first_query: str | None = None


@dataclass(frozen=True)
class Outcome:
    searches: int | None
    """None if the tools were not reached."""
    shown: int
    sent_tokens: int
    """Of the tools in every round, the search tool included."""
    all_tokens: int


def name_of(tool: dict) -> str:
    return tool["function"]["name"]


def is_held_out(row: dict) -> bool:
    """The search was tuned on the other half. A tool's questions are all in one half."""
    return zlib.crc32(name_of(row["tools"][0]).encode()) % 2 == 1


def cases(rows: list[dict], pool: dict[str, dict], questions: int, rng: Random) -> list[Case]:
    """Each has so many questions in one message, and a catalogue of its own: their tools among random others."""
    rows, made = rng.sample(rows, len(rows)), []
    for start in range(0, len(rows) - questions + 1, questions):
        asked = rows[start : start + questions]
        needed = {name_of(tool): tool for row in asked for tool in row["tools"]}
        others = rng.sample([tool for name, tool in pool.items() if name not in needed], CATALOGUE_TOOLS - len(needed))
        tools = rng.sample([*needed.values(), *others], CATALOGUE_TOOLS)
        made.append(Case(" ".join(row["messages"][-1]["content"] for row in asked), frozenset(needed), tools))
    return made


def load(folder: Path) -> tuple[list[dict], dict[str, dict]]:
    """The questions that need a tool, and every tool by its name."""
    rows = records(folder, "answers-bfcl")
    pool = {name_of(tool): tool for row in rows for tool in row["tools"]}
    return [row for row in rows if row["task"] != "relevance"], pool


@cache
def tokenizer() -> Tokenizer:
    return Tokenizer.from_pretrained(MODEL)


@cache
def tokens_in(text: str) -> int:
    return len(tokenizer().encode(text))


def tool_tokens(tools: list[dict]) -> int:
    return sum(tokens_in(json.dumps(tool)) for tool in tools)


def ask(gateway: Gateway, model: OpenAIUpstream, case: Case, history: list[dict]) -> list[dict]:
    """The requests that the model got."""

    def answer(request):
        if case.needed <= set(shown(request)) or len(model.requests) > MAX_SEARCHES:
            return Turn("Done.")
        query = case.first_query if case.first_query and len(model.requests) == 1 else case.question
        return Turn(None, [(SEARCH_NAME, {"query": query})])

    model.requests.clear()
    model.default = answer
    post(gateway, "/v1/chat/completions", {"model": "auto", "messages": history, "tools": case.tools})
    return [request.json for request in model.requests]


def outcome(gateway: Gateway, model: OpenAIUpstream, case: Case) -> Outcome:
    rounds = [body["tools"] for body in ask(gateway, model, case, [{"role": "user", "content": case.question}])]
    searches = len(rounds) - 1 if case.needed <= set(map(name_of, rounds[-1])) else None
    return Outcome(searches, len(rounds[0]) - 1, sum(map(tool_tokens, rounds)), tool_tokens(case.tools))


def with_granites_query(gateway: Gateway, case: Case) -> Case:
    messages = [{"role": "user", "content": ASK_FOR_QUERY.format(case.question)}]
    body = {"model": "writer", "messages": messages, "temperature": 0, "max_tokens": 32}
    return replace(
        case, first_query=post(gateway, "/v1/chat/completions", body).json["choices"][0]["message"]["content"]
    )


def extensions(gateway: Gateway, model: OpenAIUpstream, case: Case, later_questions: list[str]) -> list[bool]:
    """For each later turn, whether its prompt extends the last. They speak of other things, but need no new tool."""
    history, prompts = [], []
    for question in (case.question, *later_questions):
        history += [{"role": "user", "content": question}]
        prompts.append(ask(gateway, model, case, history)[-1])
        history += [{"role": "assistant", "content": "Done."}]
    return [
        after["tools"] == before["tools"] and after["messages"][: len(before["messages"])] == before["messages"]
        for before, after in pairwise(prompts)
    ]


def print_outcomes(label: str, outcomes: list[Outcome]) -> None:
    print_row(
        label,
        str(len(outcomes)),
        f"{1 - sum(each.sent_tokens for each in outcomes) / sum(each.all_tokens for each in outcomes):.1%}",
        f"{fmean(each.shown for each in outcomes):.1f}",
        f"{fmean(each.searches == 0 for each in outcomes):.1%}",
        f"{fmean(each.searches is not None for each in outcomes):.1%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds answers-bfcl.jsonl.gz")
    parser.add_argument("--seed", type=int, default=0, help="draws the catalogues")
    options = parser.parse_args()
    (rows, pool), rng = load(options.data), Random(options.seed)
    held_out = [row for row in rows if is_held_out(row)]
    sets = {
        "Held out": cases(held_out, pool, 1, rng),
        "Tuned on": cases([row for row in rows if not is_held_out(row)], pool, 1, rng),
        "Held out, three in one message": cases(held_out, pool, 3, rng),
    }
    with tempfile.TemporaryDirectory() as folder, OpenAIUpstream() as model:
        backends = {
            "model": local(model),
            "granite": {"engine": "llama.cpp", "model": MODEL, "context": 4096, "args": ["-t", "1"]},
        }
        routes = in_order("model", defer_tools=True) | {"writer": {"backends": ["granite"], "checks": []}}
        config = {"backends": backends, "routes": routes}
        with InProcess(folder, config) as gateway:
            print_head(
                "Questions", "Cases", "Fewer tool tokens", "Shown", "In the first request", "Within two searches"
            )
            for label, each in sets.items():
                outcomes = [outcome(gateway, model, case) for case in each]
                print_outcomes(label, outcomes)
                again = [
                    made if made.searches == 0 else outcome(gateway, model, with_granites_query(gateway, case))
                    for case, made in zip(each, outcomes, strict=True)
                ]
                print_outcomes(f"{label}, with Granite's query", again)
            questions = [case.question for case in sets["Tuned on"]]
            extended = [
                is_extension
                for case in sets["Held out"][:CONVERSATIONS]
                for is_extension in extensions(gateway, model, case, rng.sample(questions, TURNS - 1))
            ]
    print(f"\n{sum(extended)} of {len(extended)} later prompts extended the last.")


if __name__ == "__main__":
    main()
