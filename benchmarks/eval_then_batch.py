"""Whether a batch meets its route's target after `stoker eval`, through the two commands, on drawn backends.

python -m benchmarks.eval_then_batch [--draws 10] [--seed 0] [--labels 100] [--lines 2000] [--no-task]
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.support.gateways import STOKER, Gateway, paid
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn

TARGETS = (0.8, 0.85, 0.9, 0.95)
PRICE_NOISE = 0.3
"""In powers of ten. Price rises with accuracy, but not always."""


class Model(NamedTuple):
    accuracy: float
    price: float


class Draw(NamedTuple):
    seed: int
    target: float
    models: dict[str, Model]


class Outcome(NamedTuple):
    recommended: str
    served: Counter[str]
    accuracy: float
    eval_seconds: float
    batch_seconds: float


def draw(seed: int) -> Draw:
    """Three to five backends, of which at least one reaches the target."""
    rng = Random(seed)
    target, count = rng.choice(TARGETS), rng.randint(3, 5)
    while max(accuracies := [rng.uniform(0.7, 0.99) for _ in range(count)]) < target:
        pass
    prices = [0.1 * 10 ** (7 * (accuracy - 0.7) + rng.gauss(0, PRICE_NOISE)) for accuracy in accuracies]
    return Draw(
        seed, target, {f"model-{at}": Model(*each) for at, each in enumerate(zip(accuracies, prices, strict=True))}
    )


def question(number: int) -> dict:
    return {"model": "auto", "messages": [{"role": "user", "content": f"{number} is which number?"}]}


def write_lines(path: Path, lines: list[dict]) -> Path:
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def timed(*arguments: object) -> tuple[str, float]:
    started = time.monotonic()
    done = subprocess.run([STOKER, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"stoker {arguments[0]} failed: {done.stderr}")
    return done.stdout, time.monotonic() - started


def run(drawn: Draw, labels: int, lines: int, task: list[str]) -> Outcome:
    """Each command starts a Stoker of its own, so the batch knows only what the ledger kept."""

    def answer(request) -> Turn:
        name, number = request.json["model"], request.json["messages"][0]["content"].split()[0]
        is_right = Random(f"{drawn.seed} {name} {number}").random() < drawn.models[name].accuracy
        return Turn(number if is_right else f"-{number}{name[-1]}", usage=Tokens(200, 20))

    with tempfile.TemporaryDirectory() as name, OpenAIUpstream(answer) as upstream:
        backends = {
            name: paid(upstream, model=f"openai/{name}", price={"input": model.price, "output": 4 * model.price})
            for name, model in drawn.models.items()
        }
        folder, route = Path(name), {"backends": list(backends), "min_acceptance": drawn.target}
        options = ["--config", Gateway(folder, {"backends": backends, "routes": {"auto": route}}).path, *task]
        examples = [question(number) | {"expected": str(number)} for number in range(1, labels + 1)]
        printed, eval_seconds = timed("eval", write_lines(folder / "examples.jsonl", examples), "--json", *options)
        trials = len(upstream.requests)
        work = [{"custom_id": str(labels + at), "body": question(labels + at)} for at in range(1, lines + 1)]
        out = folder / "out.jsonl"
        _, batch_seconds = timed("batch", write_lines(folder / "work.jsonl", work), "--out", out, *options)
        results = [json.loads(line) for line in out.read_text().splitlines()]
        right = sum(
            each["response"]["body"]["choices"][0]["message"]["content"] == each["custom_id"] for each in results
        )
        served = Counter(request.json["model"] for request in upstream.requests[trials:])
        return Outcome(json.loads(printed)["recommended"], served, right / lines, eval_seconds, batch_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("--draws", 10), ("--seed", 0), ("--labels", 100), ("--lines", 2000)):
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--no-task", action="store_true")
    given = parser.parse_args()
    met, spends = 0, []
    for drawn in map(draw, range(given.seed, given.seed + given.draws)):
        outcome = run(drawn, given.labels, given.lines, [] if given.no_task else ["--task", "numbers"])
        spent = sum(count * drawn.models[name].price for name, count in outcome.served.items())
        spends.append(spent / (given.lines * max(model.price for model in drawn.models.values())))
        met += outcome.accuracy >= drawn.target
        models = ", ".join(f"{model.accuracy:.1%} at ${model.price:.2f}" for model in drawn.models.values())
        print(
            f"Draw {drawn.seed} ({models}): {outcome.accuracy:.1%} for a target of {drawn.target:.0%}, at "
            f"{spends[-1]:.0%} of the most expensive. "
            f"Recommended {outcome.recommended}; served {dict(outcome.served)}. "
            f"eval {outcome.eval_seconds:.1f} s, batch {outcome.batch_seconds:.1f} s.",
            flush=True,
        )
    print(f"Met in {met} of {given.draws} draws, at {sum(spends) / len(spends):.0%} of the most expensive on average.")


if __name__ == "__main__":
    main()
