"""What the router pays for an accepted answer from a cold start, beside fixed policies, on known outcomes."""

import argparse
from pathlib import Path
from statistics import fmean, median

from benchmarks.cache_data import print_head, print_row
from benchmarks.routing_chart import chart
from benchmarks.routing_data import FEEDBACK, FLAWED, PERFECT, SETS, Outcomes, Score, cloud, load, made_up
from benchmarks.routing_http import over_http
from benchmarks.routing_simulation import cloud_share, simulated, verdicts_to_leave

SCENARIOS = PERFECT, FLAWED, FEEDBACK
CLOUDS = {
    "One at $3 / $15": [cloud("big", 3, 15)],
    "One at $0.01 / $0.02, below the default `per_hour`": [cloud("tiny", 0.01, 0.02)],
    "Three, from $0.01 / $0.02 to $15 / $75": [
        cloud("tiny", 0.01, 0.02),
        cloud("mid", 0.15, 0.6),
        cloud("top", 15, 75),
    ],
}


def single_models(outcomes: Outcomes) -> tuple[dict[str, Score], Score, Score]:
    """Each model's score, the strongest's, and that of the one with the least spend plus rejections."""
    singles = {name: outcomes.cascade(name) for name in outcomes.profiles}
    strongest = max(singles.values())
    return singles, strongest, min(singles.values(), key=lambda score: score.total_usd(strongest))


def policies(outcomes: Outcomes, seeds: range) -> dict[str, Score]:
    singles, strongest, best = single_models(outcomes)
    ladder = min(singles, key=lambda name: singles[name].request_usd), max(singles, key=singles.__getitem__)
    scores = {"Always the strongest": strongest, "Best single model": best}
    for name, scenario in (("perfect check", PERFECT), ("80% check", FLAWED)):
        scores[f"Fixed cascade, {name}"] = Score.mean(outcomes.dealt(scenario, seed).cascade(*ladder) for seed in seeds)
    for scenario in SCENARIOS:
        runs = (simulated(outcomes.dealt(scenario, seed), scenario, seed) for seed in seeds)
        scores[f"Stoker, {scenario.name}"] = Score.mean(runs)
    return scores | {"Oracle": outcomes.oracle()}


def cell(score: Score, strongest: Score, best: Score) -> str:
    total = score.total_usd(strongest) / best.total_usd(strongest)
    return f"{100 * score.acceptance:.1f} / {100 * score.accepted_usd / strongest.accepted_usd:.1f} / {total:.2f}"


def print_policies(sets: dict[str, Outcomes], seeds: range) -> dict[str, dict[str, Score]]:
    scores = {name: policies(outcomes, seeds) for name, outcomes in sets.items()}
    print_head("Policy", *sets)
    for policy in next(iter(scores.values())):
        print_row(
            policy, *(cell(by[policy], by["Always the strongest"], by["Best single model"]) for by in scores.values())
        )
    drifts = [[verdicts_to_leave(outcomes, seed) for seed in seeds] for outcomes in sets.values()]
    print_row(
        "Verdicts to leave a halved backend", *(f"{median(each):.0f} ({min(each)}-{max(each)})" for each in drifts)
    )
    print()
    return scores


def print_local_first(seeds: range) -> None:
    print_head("Cloud models", "No malformed answers", "2% malformed", "2% malformed, streamed")
    for name, clouds in CLOUDS.items():
        cases = (0, False), (0.02, False), (0.02, True)
        shares = [[cloud_share(clouds, malformed, stream, seed) for seed in seeds] for malformed, stream in cases]
        print_row(name, *(f"{fmean(each):.1%} (at most {max(each):.1%})" for each in shares))


def print_over_http(outcomes: Outcomes, seeds: range) -> None:
    _, strongest, best = single_models(outcomes)
    print_head("Scenario", "Simulated", "Over HTTP")
    for scenario in SCENARIOS:
        dealt = {seed: outcomes.dealt(scenario, seed) for seed in seeds}
        here = Score.mean(simulated(each, scenario, seed) for seed, each in dealt.items())
        there = Score.mean(over_http(each, scenario) for each in dealt.values())
        print_row(scenario.name, cell(here, strongest, best), cell(there, strongest, best))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    parser.add_argument("--http", choices=SETS, help="only compare this set, simulated and through a running Stoker")
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    if arguments.http:
        print_over_http(load(arguments.data, arguments.http), seeds)
        return
    scores = print_policies({name: load(arguments.data, name) for name in SETS}, seeds)
    if arguments.chart:
        arguments.chart.write_text(chart(scores))
    sizes = (2, 1), (4, 3), (6, 10)
    print_policies(
        {f"Models {models}, tasks {tasks}": made_up(models, models, tasks, 2000) for models, tasks in sizes}, seeds
    )
    print_local_first(seeds)


if __name__ == "__main__":
    main()
