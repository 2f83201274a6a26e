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

from benchmarks.overhead_gateways import PEERS, STOKER, THROUGH_LITELLM, UPSTREAM, Program, Running, running
from benchmarks.overhead_load import VARIANTS, WORKLOADS, send

CLIENTS = 8
# Work that a gateway puts off, such as writing its ledger, is part of its cost.
SETTLE_SECONDS = 0.6
COMPARED = ("agent", "chat", "stream")
CPU = "CPU per request, ms"


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def cpu_ms(gateway: Running, workload: str, seconds: float, seed: str) -> float:
    uvloop.run(send(gateway.url, workload, f"{seed}/warm", CLIENTS, seconds / 2))
    time.sleep(SETTLE_SECONDS)
    before = gateway.cpu_seconds()
    count = len(uvloop.run(send(gateway.url, workload, f"{seed}/cpu", CLIENTS, seconds)))
    time.sleep(SETTLE_SECONDS)
    return (gateway.cpu_seconds() - before) / count * 1000


def other_paths(upstream: str, seconds: float, seed: str) -> dict[str, float]:
    """Stoker's CPU where it does more than relay chat."""
    with running(STOKER, upstream) as gateway:
        figures = {name: cpu_ms(gateway, name, seconds, seed) for name in VARIANTS}
    with running(THROUGH_LITELLM, upstream) as gateway:
        return figures | {f"{name}, through litellm": cpu_ms(gateway, name, seconds, seed) for name in COMPARED}


def take_turn(program: Program, upstream: str, workloads: list[str], seconds: float, seed: str) -> dict[str, float]:
    figures = {}
    with running(program, upstream) as gateway:
        for workload in workloads:
            figures[f"{workload}: {CPU}"] = cpu_ms(gateway, workload, seconds, seed)
            direct = uvloop.run(send(upstream, workload, f"{seed}/direct", 1, seconds / 2))
            relayed = uvloop.run(send(gateway.url, workload, f"{seed}/latency", 1, seconds))
            for name, share in (("p50", 0.5), ("p99", 0.99)):
                added_seconds = percentile(relayed, share) - percentile(direct, share)
                figures[f"{workload}: added {name}, ms"] = added_seconds * 1000
        figures["Resident memory after load, MiB"] = gateway.resident_bytes() / 2**20
        figures["Start-up, s"] = gateway.startup_seconds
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
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS | VARIANTS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="the length of each measurement")
    options = parser.parse_args()
    programs = [STOKER, *(PEERS[name] for name in options.peers)]
    if options.rounds < 1:
        parser.error("there is nothing to measure")

    rounds, paths = defaultdict(list), []
    with running(UPSTREAM) as upstream:
        for number in range(1, options.rounds + 1):
            for program in programs:
                print(f"Round {number} of {options.rounds}: {program.name}", file=sys.stderr)
                seed = f"{number}/{program.name}"
                rounds[program.name].append(take_turn(program, upstream.url, options.workloads, options.seconds, seed))
            if set(WORKLOADS) == set(options.workloads):
                paths.append(other_paths(upstream.url, options.seconds, str(number)))
    print(table(rounds))
    if paths:
        print(f"\n{paths_table(paths, rounds)}")
    versions = "".join(f", {program.requirement}" for program in programs if program.requirement)
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    print(f"\nMedians over {options.rounds} round(s). {machine}{versions}.")


if __name__ == "__main__":
    main()
