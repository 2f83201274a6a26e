"""What `min_acceptance` delivers and costs from a cold start, on known outcomes."""

import argparse
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.cache_data import print_head, print_row
from benchmarks.routing_data import FEEDBACK, FLAWED, PERFECT, SETS, UNJUDGED, Outcomes, Scenario, Score, load, made_up
from benchmarks.routing_http import over_http
from benchmarks.routing_simulation import Simulation, simulated

LABELS = 100
BATCH = 2000


def strongest(outcomes: Outcomes) -> Score:
    return max(outcomes.cascade(name) for name in outcomes.profiles)


def cell(scores: list[Score], baseline: Score) -> str:
    mean = Score.mean(scores)
    cost = 100 * mean.accepted_usd / baseline.accepted_usd
    return f"{100 * mean.acceptance:.1f} ({100 * min(scores).acceptance:.1f}) / {cost:.1f}"


def print_held(sets: dict[str, Outcomes], seeds: range, *cases: tuple[Scenario, int]) -> None:
    """Each case has its kind of verdicts, and the points by which its target is below the strongest model's rate."""
    baselines = {name: strongest(outcomes) for name, outcomes in sets.items()}
    print_head("Verdicts", *sets)
    print_row("The strongest model's rate", *(f"{100 * each.acceptance:.1f}" for each in baselines.values()))
    for scenario, below in cases:
        cells = []
        for name, outcomes in sets.items():
            aimed = replace(scenario, min_acceptance=baselines[name].acceptance - below / 100)
            cells.append(cell([simulated(outcomes.dealt(aimed, seed), aimed, seed) for seed in seeds], baselines[name]))
        print_row(scenario.name + (f", target {below} points lower" if below else ""), *cells)
    print()


def after_labels(outcomes: Outcomes, target: float, rng: Random) -> Score:
    """The batch is drawn from the questions that were not labelled, and gets no verdicts."""
    questions = [question._replace(task="work") for question in outcomes.questions]
    rng.shuffle(questions)
    simulation = Simulation(outcomes.profiles, replace(UNJUDGED, min_acceptance=target), 0)
    for question in questions[:LABELS]:
        simulation.teach(question)
    return Score.of([simulation.serve(question, "batch") for question in rng.choices(questions[LABELS:], k=BATCH)])


def print_after_labels(sets: dict[str, Outcomes], draws: int) -> None:
    """Each draw has two or more of the models, and a target from 2 to 15 points below the best of them."""
    print_head("Backends from", "Batches that met the target", "Worst shortfall, points", "Spend, % of the best's")
    for name in (*sets, "made-up sets"):
        gaps, spends = [], []
        for draw in range(draws):
            rng = Random(f"draw {name} {draw}")
            whole = sets.get(name) or made_up(draw, 6, 1, LABELS + BATCH)
            models = rng.sample(list(whole.profiles), rng.randint(2, len(whole.profiles)))
            questions = [each._replace(answers={m: each.answers[m] for m in models}) for each in whole.questions]
            outcomes = Outcomes({model: whole.profiles[model] for model in models}, questions)
            best = strongest(outcomes)
            target = best.acceptance - rng.uniform(0.02, 0.15)
            score = after_labels(outcomes, target, rng)
            gaps.append(100 * (target - score.acceptance))
            spends.append(100 * score.request_usd / best.request_usd)
        print_row(name, f"{sum(gap <= 0 for gap in gaps)} of {draws}", f"{max(0, *gaps):.1f}", f"{fmean(spends):.0f}")


def print_over_http(outcomes: Outcomes) -> None:
    baseline = strongest(outcomes)
    scenario = replace(PERFECT, min_acceptance=baseline.acceptance)
    dealt = outcomes.dealt(scenario, 0)
    print_head("Simulated", "Over HTTP")
    print_row(cell([simulated(dealt, scenario, 0)], baseline), cell([over_http(dealt, scenario)], baseline))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--draws", type=int, help="only measure batches after labels, on so many draws of backends")
    parser.add_argument("--http", choices=SETS, help="only compare one order of this set with a running Stoker's")
    arguments = parser.parse_args()
    sets = {name: load(arguments.data, name) for name in SETS}
    if arguments.http:
        print_over_http(sets[arguments.http])
    elif arguments.draws:
        print_after_labels({name: each for name, each in sets.items() if len(each.profiles) > 2}, arguments.draws)
    else:
        crux = [question for question in sets["zeroeval"].questions if question.task == "crux"]
        seeds = range(arguments.seeds)
        print_held(sets | {"crux alone": Outcomes(sets["zeroeval"].profiles, crux)}, seeds, (PERFECT, 0))
        print_held(
            {name: sets[name] for name in ("zeroeval", "bfcl")}, seeds, (FLAWED, 0), (FEEDBACK, 0), (FEEDBACK, 10)
        )


if __name__ == "__main__":
    main()
