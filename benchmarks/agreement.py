"""What `strategy: agree` saves with no labels, on real models' recorded answers."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path
from random import Random
from statistics import fmean

import msgspec

from benchmarks.agreement_simulation import Question, Run, simulated
from benchmarks.cache_data import records
from benchmarks.routing_data import cloud
from benchmarks.routing_http import post
from benchmarks.routing_outcomes import print_head, print_row
from cache.prompt import BYTES_PER_TOKEN
from gateway.ledger.record import Record
from routing.inputs import Profile
from tests.support.gateways import InProcess, paid
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn

SETS = ("zeroeval", "bfcl")
MIN_MATCH, GUARANTEE_ORDERS = 0.95, 50
PROSE_BYTES = 200


def load(folder: Path, name: str) -> tuple[list[Question], dict[str, Profile]]:
    prices = json.loads((folder / "prices.json").read_text())[name]
    questions = [Question.of(row) for row in records(folder, f"answers-{name}")]
    return questions, {model: cloud(model, *price) for model, price in prices.items()}


def prose(folder: Path, models: list[str]) -> list[Question]:
    """Each conversation's opening. Every model answers with another of the agent's long replies."""
    conversations, rng = [row["messages"] for row in records(folder, "conversations")], Random("prose")
    said = [each.get("content") or "" for messages in conversations for each in messages if each["role"] == "assistant"]
    replies, questions = [text for text in said if len(text) > PROSE_BYTES], []
    for messages in conversations:
        opening = next(each for each in messages if each["role"] == "user")
        tokens = len(opening["content"]) // BYTES_PER_TOKEN
        outcomes = {
            model: {"text": text, "ok": True, "in": tokens, "out": len(text) // BYTES_PER_TOKEN}
            for model, text in zip(models, rng.sample(replies, len(models)), strict=True)
        }
        questions.append(Question.of({"messages": [opening], "outcomes": outcomes}))
    return questions


def shuffled(questions: list[Question], seed: int) -> list[Question]:
    return Random(f"deal {seed}").sample(questions, len(questions))


def right_alone(questions: list[Question], model: str) -> float:
    return fmean(question.answers[model].is_right for question in questions)


def over_http(questions: list[Question], profiles: dict[str, Profile], reference: str) -> Run:
    """One request at a time, so the scripted models know which question is being asked."""

    def answer(request):
        said, _, usage, _ = question.answers[request.json["model"]]
        calls = [(call.name, call.arguments) for call in said.calls]
        return Turn(said.text or None, calls, usage=Tokens(usage.prompt_tokens, usage.completion_tokens))

    with tempfile.TemporaryDirectory() as folder, OpenAIUpstream(answer) as models:
        backends, served = {}, []
        for name, profile in profiles.items():
            (rates,) = profile.price.tiers
            backends[name] = paid(models, model=f"openai/{name}", price={"input": rates.input, "output": rates.output})
        route = {"backends": list(backends), "strategy": "agree", "reference": reference}
        with InProcess(folder, {"backends": backends, "routes": {"auto": route}}) as gateway:
            for question in questions:
                reply = post(gateway, "/v1/chat/completions", question.body, {"x-stoker-task": question.task})
                served.append(msgspec.convert(gateway.record(reply.id), Record))
        return Run.of(questions, served, profiles[reference])


def print_runs(label: str, runs: list[Run], alone: float | None) -> None:
    spends, intervals = [run.spend for run in runs], [(run.tally.match, run.match) for run in runs]
    print_row(
        label,
        "" if alone is None else f"{fmean(run.right for run in runs):.1%} ({alone:.1%})",
        f"{fmean(spends):.1%} ({min(spends):.1%} to {max(spends):.1%})",
        f"{fmean(run.tally.agreement_cost_usd / run.tally.reference_usd for run in runs):.1%}",
        f"{fmean(run.match for run in runs):.1%}",
        f"{sum(told.low <= match <= told.high for told, match in intervals)} of {len(runs)}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--http", action="store_true", help="only one order, simulated and through a running Stoker")
    arguments = parser.parse_args()
    sets, seeds, held = {name: load(arguments.data, name) for name in SETS}, range(arguments.seeds), {}

    def runs(questions: list[Question], profiles: dict[str, Profile], seeds: range, **settings: object) -> list[Run]:
        return [simulated(shuffled(questions, seed), profiles, seed, **settings) for seed in seeds]

    print_head("Traffic", "Right (reference alone)", "Spend (range)", "Spend as reported", "Match", "In the interval")
    for name, (questions, profiles) in sets.items():
        strongest = max(profiles, key=lambda model: right_alone(questions, model))
        default = max(profiles, key=lambda model: profiles[model].price.tiers[0].output)
        alone = right_alone(questions, strongest)
        if arguments.http:
            print_runs(f"`{name}`, simulated", runs(questions, profiles, range(1), reference=strongest), alone)
            print_runs(f"`{name}`, over HTTP", [over_http(shuffled(questions, 0), profiles, strongest)], alone)
            continue
        print_runs(f"`{name}`", runs(questions, profiles, seeds, reference=strongest), alone)
        if default != strongest:
            print_runs(
                f"`{name}`, default reference", runs(questions, profiles, seeds), right_alone(questions, default)
            )
        guaranteed = runs(questions, profiles, range(GUARANTEE_ORDERS), reference=strongest, min_match=MIN_MATCH)
        print_runs(f"`{name}`, `min_match: {MIN_MATCH}`", guaranteed, alone)
        held[name] = sum(run.match >= MIN_MATCH for run in guaranteed)
    if not arguments.http:
        questions, profiles = sets["zeroeval"]
        essays = prose(arguments.data, list(profiles))
        print_runs("Prose", runs(essays, profiles, seeds), None)
        mixed = [question._replace(task=None) for question in questions] + essays * 7
        print_runs("Prose and `zeroeval`, mixed", runs(mixed, profiles, seeds), None)
        print(f"\nOf {GUARANTEE_ORDERS} orders, those in which `min_match` held: {held}")


if __name__ == "__main__":
    main()
