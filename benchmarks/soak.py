"""The soak: mixed traffic through a real `stoker serve` while everything around it fails. Exits 1 on any fault.

python -m benchmarks.soak [--requests 100000] [--streams 1000] [--seed 0]
"""

import argparse
import asyncio
import math
import re
import resource
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import aiohttp
import msgspec
import psutil
import uvloop

from benchmarks.soak_books import FAULTS, Books, Fault
from benchmarks.soak_clients import Clients
from benchmarks.soak_findings import Finding, Level, coverage, growth, print_tables, spending
from benchmarks.soak_load import Request, conversation, held
from benchmarks.soak_site import LIMITS, PAID, Site, authorization
from gateway.ledger.packing import unpack

ROUNDS = 10
CLIENTS = 100
RELOADS_A_ROUND = 4
BUDGET_USD_A_REQUEST = 7e-6
"""Each round raises the budgets by this much for each of its requests, which is about a third of what they want."""
SHOWN_FAULTS = 5
"""Of each name, in each round."""


class Outcome(NamedTuple):
    findings: list[Finding]
    levels: list[Level]


async def _get(url: str) -> bytes:
    async with aiohttp.request("GET", url, headers=authorization("owner"), raise_for_status=True) as response:
        return await response.read()


async def _await_ready(url: str) -> None:
    async with asyncio.timeout(90):
        while True:
            with suppress(aiohttp.ClientError):
                await _get(f"{url}/health")
                return
            await asyncio.sleep(0.1)


def _samples(metrics: bytes) -> list[tuple[str, float]]:
    lines = metrics.decode().splitlines()
    return [(line.split()[0].partition("{")[0], float(line.split()[-1])) for line in lines if line[0] != "#"]


class Soak:
    def __init__(self, site: Site, seed: str, ledger: sqlite3.Connection) -> None:
        self.books = Books()
        self.faults: Counter[str] = Counter()
        self.levels: list[Level] = []
        self.edits = self.kills = self.most_streams = 0
        self.budget_usd = 0.0
        self._site, self._seed, self._ledger, self._started = site, seed, ledger, time.monotonic()

    async def round(self, numbers: range, streams: int) -> None:
        since, places = time.time(), LIMITS["narrow"]["concurrent"]
        self.budget_usd += len(numbers) * BUDGET_USD_A_REQUEST
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            clients = Clients(self._site.port, session)
            conversations = self._conversations(numbers[streams : -2 * places])

            async def client() -> None:
                for requests in conversations:
                    for request in requests:
                        await clients.send(request)

            crowd = self._crowd(clients, numbers[:streams], "owner")
            open_streams, *_ = await asyncio.gather(crowd, *(client() for _ in range(CLIENTS)))
            self.most_streams = max(self.most_streams, open_streams)
            await self._await_records(since, len(clients.seen))
            # With nothing under way, the key must have all of its places, and no more.
            if (admitted := await self._crowd(clients, numbers[-2 * places :], "narrow")) != places:
                self._note([Fault("limit passed" if admitted > places else "place lost", f"narrow had {admitted}")])
        await self._await_records(since, len(numbers))
        await self._measure(numbers.stop)
        bills = {name: await _get(f"{self._site.urls[name]}/bill") for name in PAID}
        bills = {name: msgspec.json.decode(bill, type=dict[int, list[float]]) for name, bill in bills.items()}
        rows = self._ledger.execute("SELECT record FROM requests WHERE at >= ?", [since])
        records = (unpack(row) for (row,) in rows)
        self._note(self.books.audit(records, clients.seen, bills, self.budget_usd))

    def _conversations(self, numbers: range) -> Iterator[list[Request]]:
        """Drawn in one order whoever sends them, so that a seed fixes every request, edit and kill."""
        rng, left, done = Random(f"{self._seed}/{numbers.start}"), iter(numbers), 0
        while requests := list(conversation(rng, left)):
            yield requests
            if (requests[-1].number - numbers.start) * RELOADS_A_ROUND // len(numbers) >= done:
                done, self.edits = done + 1, self.edits + 1
                self._site.edit(self.edits, self.budget_usd)
                self.kills += done == 3 and self._site.kill_engine()

    async def _crowd(self, clients: Clients, numbers: range, key: str) -> int:
        """Streams that their upstream holds after the first token, until all have begun. Says how many were open."""
        begun, statuses = asyncio.Event(), list[int]()

        def on_begin(status: int) -> None:
            statuses.append(status)
            if len(statuses) == len(numbers):
                begun.set()

        streams = asyncio.gather(*(clients.send(held(number, key), on_begin) for number in numbers))
        with suppress(TimeoutError):
            await asyncio.wait_for(begun.wait(), 60)
        open_streams = statuses.count(200)
        await _get(f"{self._site.urls['a']}/release")
        await streams
        return open_streams

    async def _await_records(self, since: float, count: int) -> None:
        """They are written behind. The audit names any that never come."""
        for _ in range(100):
            if self._ledger.execute("SELECT count(*) FROM requests WHERE at >= ?", [since]).fetchone()[0] >= count:
                return
            await asyncio.sleep(0.2)

    async def _measure(self, requests: int) -> None:
        metrics, process = await _get(f"{self._site.url}/metrics"), psutil.Process(self._site.stoker.pid)
        samples, values = _samples(metrics), Counter(name for name, _ in set(re.findall(rb'(\w+)="(.*?)"', metrics)))
        times = round(time.monotonic() - self._started), round(sum(process.cpu_times()[:2]))
        tasks = int(dict(samples)["stoker_asyncio_tasks"])
        held_now = process.memory_info().rss >> 20, tasks, process.num_fds()
        level = Level(requests, *times, *held_now, len(samples), max(values.values()))
        self.levels.append(level)
        print(*level, sep="\t", flush=True)

    def _note(self, faults: Iterable[Fault]) -> None:
        before = self.faults.copy()
        for name, detail in faults:
            self.faults[name] += 1
            if self.faults[name] - before[name] <= SHOWN_FAULTS:
                print(f"FAULT {name}: {detail}", flush=True)


async def run(folder: Path, requests: int, streams: int, seed: str) -> Outcome:
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with ExitStack() as stack:
        site, size = Site(folder, seed, stack), requests // ROUNDS
        for url in (*site.urls.values(), site.url):
            await _await_ready(url)
        ledger = stack.enter_context(closing(sqlite3.connect(folder / "state" / "ledger.sqlite")))
        soak = Soak(site, seed, ledger)
        print(*Level._fields, sep="\t")
        for first in range(0, size * ROUNDS, size):
            await soak.round(range(first, first + size), streams)
        samples = _samples(await _get(f"{site.url}/metrics"))
        metrics_usd = math.fsum(value for name, value in samples if name == "stoker_cost_usd_total")
        site.stoker.terminate()
        code = site.stoker.wait(90)
        books = list(spending(ledger, soak.books, metrics_usd, soak.budget_usd))

    log = (folder / "log.txt").read_text()
    reloads, refused, tracebacks = map(log.count, ("Config reloaded", "was not reloaded", "Traceback"))
    if tracebacks:
        print(log[log.index("Traceback") :][:4000])
    trouble = f"{soak.most_streams:,} streams at once, {soak.kills} engine kills, {reloads} reloads, {refused} refused"
    findings = [
        Finding("Trouble", trouble, soak.most_streams == streams and soak.kills > 0 and reloads > 0),
        *coverage(soak.books),
        Finding("Faults", ", ".join(f"{name}: {soak.faults[name]}" for name in FAULTS), not soak.faults),
        *books,
        growth(soak.levels, streams),
        Finding("Shutdown", f"Exit status {code}, {tracebacks} tracebacks in the log", code == tracebacks == 0),
    ]
    return Outcome(findings, soak.levels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--streams", type=int, default=1000, help="held open at once, in each round")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the log and the ledger")
    options = parser.parse_args()
    if options.requests < 2 * ROUNDS * options.streams:
        parser.error(f"--requests must be at least {2 * ROUNDS} times --streams")
    if options.keep:
        options.keep.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch).absolute()
        outcome = uvloop.run(run(folder, options.requests, options.streams, options.seed))
    print_tables(*outcome)
    sys.exit(not all(finding.holds for finding in outcome.findings))


if __name__ == "__main__":
    main()
