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

from benchmarks.overhead_gateways import PEERS, STOKER, UPSTREAM, Program, running
from benchmarks.overhead_load import WORKLOADS, send

CLIENTS = 8
# Work that a gateway puts off, such as writing its ledger, is part of its cost.
SETTLE_SECONDS = 1.2


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def take_turn(program: Program, upstream: str, workloads: list[str], seconds: float, seed: str) -> dict[str, float]:
    figures = {}
    with running(program, upstream) as gateway:
        for workload in workloads:
            uvloop.run(send(gateway.url, workload, f"{seed}/warm", CLIENTS, seconds / 2))
            time.sleep(SETTLE_SECONDS)
            cpu_before = gateway.cpu_seconds()
            count = len(uvloop.run(send(gateway.url, workload, f"{seed}/cpu", CLIENTS, seconds)))
            time.sleep(SETTLE_SECONDS)
            figures[f"{workload}: CPU per request, ms"] = (gateway.cpu_seconds() - cpu_before) / count * 1000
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
    rows.append(["---", *["---:"] * (len(rows[0]) - 1)])
    for figure in rounds[first][0]:
        medians = [statistics.median(turn[figure] for turn in turns) for turns in rounds.values()]
        ratios = [f"{medians[0] / other:.3f}" if min(medians[0], other) > 0 else "n/a" for other in medians[1:]]
        rows.append([figure, *(f"{median:.2f}" for median in medians), *ratios])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["agent", "chat", "stream"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="the length of each measurement")
    parser.add_argument("--without-stoker", action="store_true", help="measure the peers alone")
    options = parser.parse_args()
    programs = [STOKER] * (not options.without_stoker) + [PEERS[name] for name in options.peers]
    if not programs or options.rounds < 1:
        parser.error("there is nothing to measure")

    rounds = defaultdict(list)
    with running(UPSTREAM) as upstream:
        for number in range(1, options.rounds + 1):
            for program in programs:
                print(f"Round {number} of {options.rounds}: {program.name}", file=sys.stderr)
                seed = f"{number}/{program.name}"
                rounds[program.name].append(take_turn(program, upstream.url, options.workloads, options.seconds, seed))
    print(table(rounds))
    versions = "".join(f", {program.requirement}" for program in programs if program.requirement)
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    print(f"\nMedians over {options.rounds} round(s). {machine}{versions}.")


if __name__ == "__main__":
    main()
