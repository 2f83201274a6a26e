"""What a gateway adds to each request: Stoker, SMG and the LiteLLM proxy, in front of one scripted upstream.

In each round every gateway starts afresh and takes its turn alone. Latency is measured with one request in flight,
less that of the upstream called directly; CPU with several. Each figure is the median over the rounds.
"""

import argparse
import os
import platform
import statistics
import sys
import time
from collections import defaultdict

import uvloop

from benchmarks.overhead_gateways import (
    PEERS,
    STOKER,
    THROUGH_LITELLM,
    TO_ANTHROPIC,
    TO_PROVIDERS,
    UPSTREAM,
    Program,
    Running,
    running,
)
from benchmarks.overhead_load import CPU_ONLY, TO_CLAUDE, VARIANTS, WORKLOADS, send

CLIENTS = 8
# Work that a gateway puts off, such as writing its ledger, is part of its cost.
SETTLE_SECONDS = 0.6
CPU = "CPU per request, ms"
PATHS = [
    (STOKER, {name: name for name in VARIANTS}),
    *((program, {f"agent, to {provider}": "agent"}) for provider, program in TO_PROVIDERS.items()),
    (TO_ANTHROPIC, {TO_CLAUDE: TO_CLAUDE}),
    (THROUGH_LITELLM, {"agent, through litellm": "agent"}),
]
"""Each way to set Stoker up, with the workload behind each of its rows."""


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def cpu_ms(gateway: Running, workload: str, seconds: float, seed: str) -> float:
    uvloop.run(send(gateway.url, workload, f"{seed}/warm", CLIENTS, seconds / 3))
    time.sleep(SETTLE_SECONDS)
    before = gateway.cpu_seconds()
    count = len(uvloop.run(send(gateway.url, workload, f"{seed}/cpu", CLIENTS, seconds)))
    time.sleep(SETTLE_SECONDS)
    return (gateway.cpu_seconds() - before) / count * 1000


def other_paths(upstream: str, chosen: list[str], seconds: float, seed: str) -> dict[str, float]:
    """Stoker's CPU where it does more than relay chat to an engine."""
    figures = {}
    for program, rows in PATHS:
        if workloads := {row: workload for row, workload in rows.items() if row in chosen}:
            with running(program, upstream) as gateway:
                figures |= {row: cpu_ms(gateway, workload, seconds, seed) for row, workload in workloads.items()}
    return figures


def take_turn(program: Program, upstream: str, options: argparse.Namespace, seed: str) -> dict[str, float]:
    figures, seconds = {}, options.seconds
    with running(program, upstream) as gateway:
        for workload in options.workloads:
            figures[f"{workload}: {CPU}"] = cpu_ms(gateway, workload, seconds, seed)
            if workload in CPU_ONLY:
                continue
            direct = uvloop.run(send(upstream, workload, f"{seed}/direct", 1, seconds / 2))
            relayed = uvloop.run(send(gateway.url, workload, f"{seed}/latency", 1, seconds))
            for name, share in (("p50", 0.5), ("p99", 0.99)):
                added_seconds = percentile(relayed, share) - percentile(direct, share)
                figures[f"{workload}: added {name}, ms"] = added_seconds * 1000
        figures["Resident memory after load, MiB"] = gateway.resident_bytes() / 2**20
        figures["Start-up, s"] = gateway.startup_seconds
        if program is PEERS["litellm"] and TO_CLAUDE in options.paths:
            figures[TO_CLAUDE] = cpu_ms(gateway, TO_CLAUDE, seconds, seed)
    return figures


def table(rounds: dict[str, list[dict[str, float]]]) -> str:
    """The first gateway's figures are also given as a ratio to each of the others'."""
    first, *others = rounds
    rows = [["", *rounds, *(f"{first} ÷ {other}" for other in others)]]
    for figure in rounds[first][0]:
        medians = [statistics.median(turn[figure] for turn in turns) for turns in rounds.values()]
        ratios = [f"{medians[0] / other:.3f}" if min(medians[0], other) > 0 else "n/a" for other in medians[1:]]
        rows.append([figure, *(f"{median:.2f}" for median in medians), *ratios])
    return markdown(rows)


def paths_table(paths: list[dict[str, float]], rounds: dict[str, list[dict[str, float]]]) -> str:
    """Each as a ratio to what each gateway spends on the same workload as plain chat."""
    rows = [["", CPU, *(f"÷ {name}, as chat" for name in rounds)]]
    for path in paths[0]:
        median, plain = statistics.median(each[path] for each in paths), f"{path.partition(',')[0]}: {CPU}"
        ratios = [median / statistics.median(turn[plain] for turn in turns) for turns in rounds.values()]
        rows.append([path, f"{median:.2f}", *(f"{ratio:.2f}" for ratio in ratios)])
    if TO_CLAUDE in paths[0] and "litellm" in rounds:
        ours, theirs = (statistics.median(each[TO_CLAUDE] for each in turns) for turns in (paths, rounds["litellm"]))
        against = f"To Claude, the LiteLLM proxy takes {theirs:.2f} ms. Stoker takes {ours / theirs:.3f} of that."
        return f"{markdown(rows)}\n\n{against}"
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    rows = [row for _, workloads in PATHS for row in workloads]
    parser.add_argument("--paths", nargs="*", choices=rows, metavar="ROW", help="default: all rows of those workloads")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1, help="the length of each measurement")
    options = parser.parse_args()
    programs = [STOKER, *(PEERS[name] for name in options.peers)]
    if options.rounds < 1:
        parser.error("there is nothing to measure")
    possible = [row for row in rows if row.partition(",")[0] in options.workloads]
    options.paths = possible if options.paths is None else options.paths
    if unmatched := set(options.paths) - set(possible):
        parser.error(f"`{unmatched.pop()}` is set against a workload that --workloads leaves out")

    rounds, paths = defaultdict(list), []
    with running(UPSTREAM) as upstream:
        for number in range(1, options.rounds + 1):
            for program in programs:
                print(f"Round {number} of {options.rounds}: {program.name}", file=sys.stderr)
                seed = f"{number}/{program.name}"
                rounds[program.name].append(take_turn(program, upstream.url, options, seed))
            if options.paths:
                paths.append(other_paths(upstream.url, options.paths, options.seconds, str(number)))
    print(table(rounds))
    if paths:
        print(f"\n{paths_table(paths, rounds)}")
    versions = "".join(f", {program.requirement}" for program in programs if program.requirement)
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    print(f"\nMedians over {options.rounds} round(s). {machine}{versions}.")


if __name__ == "__main__":
    main()
