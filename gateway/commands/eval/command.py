"""The command, from its file to its summary."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gateway.commands.eval.examples import Example, read_examples
from gateway.commands.eval.results import Marked, evaluation
from gateway.commands.eval.summary import print_summary
from gateway.commands.eval.trials import Answered, Trial, Trials, Unanswered
from gateway.commands.progress import progress_bar
from gateway.commands.running import running_stoker
from gateway.commands.settings import config_path, load_for_ledger
from gateway.commands.tables import print_json
from gateway.dialects.body import Json
from gateway.errors import UserError
from gateway.failures import Failure
from gateway.pipeline.request import label
from gateway.policy import Destination, Policy
from routing.agreement_voters import reference_of
from routing.votes import agree


def run(file: Path, given: Path | None, route_name: str | None, task: str | None, as_json: bool) -> bool:
    """Says whether any backend answered."""
    path = config_path(given)
    try:
        task = label(task, "--task")
    except Failure as failure:
        raise UserError(failure.message) from None
    route, examples = read_examples(file, Policy(load_for_ledger(path)), route_name)
    result = evaluation(route, task, examples, asyncio.run(_try_all(path, route, task, examples)))
    if as_json:
        print_json(result)
    else:
        print_summary(result)
    return result.recommended is not None


async def _try_all(
    path: Path | None, route: Destination, task: str | None, examples: list[Example]
) -> dict[str, Marked]:
    marked: dict[str, Marked] = {}
    async with running_stoker(path) as stoker:
        await stoker.ask(f"/v1/models/{route.name}", Json)  # a key that may not use the route is told so, once
        with progress_bar(len(examples) * len(route.profiles), "answer") as bar:
            trials = Trials(stoker, task, bar.update)

            async def try_in_turn(names: Sequence[str]) -> None:
                for name in names:
                    marked[name] = await _mark(trials, name, examples, {})

            if any(example.expected is None for example in examples):
                reference = reference_of(route.route, route.profiles).name
                answers = await trials.run(reference, examples)
                examples = [_labelled(example, answers[example.line]) for example in examples]
                marked[reference] = await _mark(trials, reference, examples, answers)
            # Local engines share a machine. In turn, each is loaded once and is timed alone.
            left = [profile for profile in route.profiles if profile.name not in marked]
            lanes = [[each.name for each in left if each.local], *([each.name] for each in left if not each.local)]
            await asyncio.gather(*map(try_in_turn, lanes))
    return marked


def _labelled(example: Example, references: Trial) -> Example:
    if example.expected is None and isinstance(references, Answered) and not references.abstained:
        return replace(example, expected=references.vote)
    return example


async def _mark(trials: Trials, backend: str, examples: list[Example], known: dict[int, Trial]) -> Marked:
    """Try it on the examples that have a label and no `known` trial, and teach the router what came of all."""
    untried = [example for example in examples if example.line not in known]
    labelled = [example for example in untried if example.expected is not None]
    trials.advance(len(untried) - len(labelled))
    results = known | await trials.run(backend, labelled)
    is_right, verdicts = {}, {}
    for example in examples:
        trial = results.get(example.line)
        if isinstance(trial, Answered) and example.expected is not None:
            is_right[example.line] = verdicts[trial.request_id] = agree(trial.vote, example.expected)
        elif not isinstance(trial, Unanswered):
            message = "It has no `expected`, and the reference gave no answer that could stand for it."
            results[example.line] = Unanswered("unlabelled", message, trial.cost_usd if trial else 0.0)
    await trials.teach(verdicts)
    return Marked(results, is_right)
