"""What `cache.keep_warm` costs against five-minute entries, on a virtual clock, from a cold start."""

import argparse
from collections.abc import Callable
from pathlib import Path
from random import Random

from benchmarks import cache_warmth_provider as listed
from benchmarks.cache_data import print_head, print_row, records
from benchmarks.cache_warmth_provider import BLOCK_TOKENS, LONG, SHORT, Provider, shared_tokens
from cache.config import DEFAULT_WARM_BYTES
from cache.lifetimes import Entry
from cache.prompt import BYTES_PER_TOKEN
from cache.warmth import Billed, Warmth
from routing.price import Rates

RATES = Rates(3.0, listed.OUTPUT, listed.READ, listed.SHORT_WRITE, listed.LONG_WRITE)
HELD_BYTES_PER_TOKEN = 3 * BYTES_PER_TOKEN

Trace = list[dict]


def fixed_usd(traces: list[Trace], for_an_hour: bool = False) -> float:
    providers = [Provider(upgrades=True) for _ in traces]
    for trace, provider in zip(traces, providers, strict=True):
        for request in trace:
            provider.ask(request, request["t"], for_an_hour, request["out"])
    return sum(provider.usd for provider in providers)


def keep_warm_usd(traces: list[Trace], apart_seconds: float, upgrades: bool = True) -> float:
    """Conversations begin `apart_seconds` after each other. The clock runs on until the last refresh."""
    warmth = Warmth[tuple[Provider, dict, bool]](DEFAULT_WARM_BYTES)
    providers = [Provider(upgrades) for _ in traces]

    def refresh_until(end: float) -> None:
        while (now := warmth.next_due) is not None and now <= end:
            for pause, (provider, request, for_an_hour) in warmth.due(now):
                if 2 * provider.ask(request, now, for_an_hour, 1) <= request["in"]:
                    warmth.note_lost(pause)

    arrivals = [
        (number * apart_seconds + request["t"], number, turn)
        for number, trace in enumerate(traces)
        for turn, request in enumerate(trace)
    ]
    for serial, (now, number, turn) in enumerate(sorted(arrivals)):
        refresh_until(now)
        name, request, provider = str(number), traces[number][turn], providers[number]
        tokens, shared = request["in"], shared_tokens(traces[number][turn - 1], request) if turn else 0
        warmth.resume(name, shared * BYTES_PER_TOKEN, (), now)
        entry = Entry("claude", serial, tokens * BYTES_PER_TOKEN, tokens, tokens, RATES, SHORT, turn == 0)
        for_an_hour = warmth.wants_hour(name, entry, now)
        read = provider.ask(request, now, for_an_hour, request["out"])
        billed = Billed(read, None if read == tokens else LONG if for_an_hour else SHORT)
        warmth.keep(name, entry, billed, now, (provider, request, for_an_hour), tokens * HELD_BYTES_PER_TOKEN)
    refresh_until(float("inf"))
    return sum(provider.usd for provider in providers)


def made_up(conversations: int, turns: int, pause_seconds: Callable[[Random], float]) -> list[Trace]:
    """Agents that start at 20,000 tokens, and add up to 4,000 a turn."""
    rng, traces = Random(0), []
    for _ in range(conversations):
        at, blocks, trace = 0.0, 20_000 // BLOCK_TOKENS, []
        for _ in range(rng.randint(1, 2 * turns - 1)):
            trace.append({"t": at, "model": "claude", "in": blocks * BLOCK_TOKENS, "out": 300, "blocks": [[1, blocks]]})
            at, blocks = at + pause_seconds(rng), blocks + rng.randint(1, 4000 // BLOCK_TOKENS)
        traces.append(trace)
    return traces


def other_traffic(conversations: int) -> dict[str, list[Trace]]:
    return {
        "Only pauses under 4 minutes": made_up(conversations, 10, lambda rng: rng.uniform(2, 240)),
        "Only pauses of 4 to 24 hours": made_up(conversations, 10, lambda rng: rng.uniform(4, 24) * 3600),
        "One-off conversations": made_up(conversations, 1, lambda rng: 0),
        "Only pauses of 5 to 50 minutes": made_up(conversations, 10, lambda rng: rng.uniform(5, 50) * 60),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--apart", type=float, default=600, help="seconds between the starts of conversations")
    arguments = parser.parse_args()
    traces = [each["requests"] for each in records(arguments.data, "claude_code")]

    def shares(traffic: list[Trace]) -> list[float]:
        spent = [keep_warm_usd(traffic, arguments.apart, upgrades) for upgrades in (True, False)]
        baseline = fixed_usd(traffic)
        return [usd / baseline for usd in (fixed_usd(traffic, for_an_hour=True), *spent)]

    print_head("Traffic", "One-hour entries", "`keep_warm`", "`keep_warm`, if upgrades fail")
    print_row("`claude_code`", *(f"{share:.1%}" for share in shares(traces)))
    tenths = [shares(traces[len(traces) * at // 10 : len(traces) * (at + 1) // 10]) for at in range(10)]
    print_row("Its tenths", *(f"{min(column):.1%} to {max(column):.1%}" for column in zip(*tenths, strict=True)))
    for name, traffic in other_traffic(200).items():
        print_row(name, *(f"{share:.1%}" for share in shares(traffic)))


if __name__ == "__main__":
    main()
