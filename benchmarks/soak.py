"""The soak: mixed traffic through a real `stoker serve` while everything around it fails. Exits 1 on any fault.

python -m benchmarks.soak [--requests 100000] [--streams 1000] [--seed 0]
"""

import argparse
import asyncio
import itertools
import os
import resource
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import aiohttp
import msgspec
import psutil
import uvloop
import yaml

from benchmarks import soak_upstream
from benchmarks.soak_books import Finding, audit
from benchmarks.soak_load import Clients, Seen, conversation, held

ROUNDS = 10
CLIENTS = 100
RELOADS_A_ROUND = 4
GROWTH = 1.1
"""Level means that the last rounds' highest figure is within this of the middle rounds'."""
_UPSTREAM = [sys.executable, soak_upstream.__file__]
_BAD = ("hung", "dropped", "false success", "internal error")


class Level(NamedTuple):
    """Taken between rounds, with no request under way."""

    memory_mib: int
    tasks: int
    sockets: int
    series: int


class Site:
    """Stoker and its upstreams, on loopback."""

    def __init__(self, folder: Path, seed: str, stack: ExitStack) -> None:
        self.folder, self._seed, self._stack = folder, seed, stack
        with ExitStack() as taken:
            listeners = [taken.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
            self.port, *ports = [each.getsockname()[1] for each in listeners]
        self.url = f"http://127.0.0.1:{self.port}"
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in zip(("a", "b", "paid"), ports, strict=True)}
        for name, port in zip(self.urls, ports, strict=True):
            self._start(*_UPSTREAM, "--port", str(port), "--seed", seed + name)
        (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.join(_UPSTREAM)} "$@"\n')
        (folder / "python").chmod(0o755)
        self.edit(0)
        self.stoker = self._start(sys.executable, "-m", "gateway", "serve", "--config", str(folder / "stoker.yaml"))

    def edit(self, number: int) -> None:
        """Each edit changes a limit and the set of backends. Every fifth is a mistake."""
        timeouts = {"first_token": "4s", "idle": "3s"}
        local = {"engine": "openai-compatible", "local": True, "url": self.urls["a"], "timeouts": timeouts}
        launched = {"engine": "sglang", "model": "soak", "python": "./python", "args": ["--seed", self._seed]}
        backends = {
            "pair": local | {"url": [self.urls["a"], self.urls["b"]], "max_concurrent": 30 + number % 2 * 30},
            "launched": launched | {"timeouts": timeouts},
            "paid": local | {"url": self.urls["paid"], "local": False, "price": soak_upstream.PRICE},
            "vectors": local | {"serves": "embedding"},
            "steady": local | {"timeouts": {}},
            f"spare-{number % 2}": local | ({"contxt": 1} if number % 5 == 4 else {}),
        }
        routes = {
            "auto": {"backends": ["pair", "paid"], "strategy": "ordered"},
            "engine": {"backends": ["launched", f"spare-{number % 2}", "pair"], "strategy": "ordered"},
            "cheapest": {"backends": ["pair", "launched", "paid"]},
        }
        config = {"server": {"port": self.port}, "state_dir": "state", "budget": {"usd": 1000, "per": "month"}}
        (self.folder / "draft").write_text(yaml.safe_dump(config | {"backends": backends, "routes": routes}))
        (self.folder / "draft").rename(self.folder / "stoker.yaml")

    def kill_engine(self) -> bool:
        for child in psutil.Process(self.stoker.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.cmdline()[:2] == _UPSTREAM:
                    child.kill()
                    return True
        return False

    def _start(self, *command: str) -> subprocess.Popen[bytes]:
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        with (self.folder / "log.txt").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=Path(__file__).parents[1])
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


async def _get(url: str) -> bytes:
    async with aiohttp.request("GET", url, raise_for_status=True) as response:
        return await response.read()


async def _await_ready(url: str) -> None:
    async with asyncio.timeout(90):
        while True:
            with suppress(aiohttp.ClientError):
                await _get(f"{url}/health")
                return
            await asyncio.sleep(0.1)


async def _samples(site: Site) -> list[tuple[str, float]]:
    lines = (await _get(f"{site.url}/metrics")).decode().splitlines()
    return [(line.split()[0].partition("{")[0], float(line.split()[-1])) for line in lines if line[0] != "#"]


class Soak:
    def __init__(self, site: Site, seed: str) -> None:
        self.seen = Seen()
        self.levels: list[Level] = []
        self.edits = self.kills = self.most_streams = 0
        self._site, self._seed = site, seed

    async def round(self, numbers: range, streams: int) -> None:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            clients = Clients(self._site.port, session, self.seen)
            conversations = self._conversations(numbers[streams:])

            async def client() -> None:
                for requests in conversations:
                    for request in requests:
                        await clients.send(request)

            await asyncio.gather(self._crowd(clients, numbers[:streams]), *(client() for _ in range(CLIENTS)))
        await self._rest()

    def _conversations(self, numbers: range) -> Iterator[list]:
        """Drawn in one order whoever sends them, so that a seed fixes every request, edit and kill."""
        rng, left, done = Random(f"{self._seed}/{numbers.start}"), iter(numbers), 0
        while requests := list(conversation(rng, left)):
            yield requests
            if (requests[-1].number - numbers.start) * (RELOADS_A_ROUND + 1) // len(numbers) > done:
                done, self.edits = done + 1, self.edits + 1
                self._site.edit(self.edits)
                self.kills += done == 2 and self._site.kill_engine()

    async def _crowd(self, clients: Clients, numbers: range) -> None:
        """Streams that their upstream holds after the first token, until all of them are open."""
        begun, count = asyncio.Event(), itertools.count(1)

        def on_begin() -> None:
            self.most_streams = max(self.most_streams, open_streams := next(count))
            if open_streams == len(numbers):
                begun.set()

        streams = asyncio.gather(*(clients.send(held(number), on_begin) for number in numbers))
        with suppress(TimeoutError):
            await asyncio.wait_for(begun.wait(), 60)
        await _get(f"{self._site.urls['a']}/release")
        await streams

    async def _rest(self) -> None:
        await asyncio.sleep(1)
        samples, process = await _samples(self._site), psutil.Process(self._site.stoker.pid)
        tasks = int(dict(samples)["stoker_asyncio_tasks"])
        self.levels.append(Level(process.memory_info().rss >> 20, tasks, process.num_fds(), len(samples)))


def _level(levels: list[Level], streams: int) -> Iterator[Finding]:
    # Idle connections to upstreams are kept for a while, so sockets swing by up to a crowd's worth.
    # Rare combinations of labels keep coming for a while; a label without bound would add thousands of series.
    for name, slack in zip(Level._fields, (0, 2, streams, 500), strict=True):
        middle, last = (max(getattr(level, name) for level in part) for part in (levels[3:7], levels[7:]))
        yield last <= middle * GROWTH + slack, f"{name}: at most {middle:,} in rounds 4 to 7, and {last:,} after"


async def run(folder: Path, requests: int, streams: int, seed: str) -> list[Finding]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with ExitStack() as stack:
        site, size = Site(folder, seed, stack), requests // ROUNDS
        for url in (*site.urls.values(), site.url):
            await _await_ready(url)
        soak, started = Soak(site, seed), time.monotonic()
        print("requests", "seconds", *Level._fields, sep="\t")
        for first in range(0, size * ROUNDS, size):
            await soak.round(range(first, first + size), streams)
            print(first + size, round(time.monotonic() - started), *soak.levels[-1], sep="\t", flush=True)
        metrics_usd = sum(value for name, value in await _samples(site) if name == "stoker_cost_usd_total")
        bill = msgspec.json.decode(await _get(f"{site.urls['paid']}/bill"), type=dict[int, float])
        site.stoker.terminate()
        code = site.stoker.wait(90)

    outcomes, log = soak.seen.outcomes, (folder / "log.txt").read_text()
    reloads, refused = log.count("Config reloaded"), log.count("was not reloaded")
    trouble = f"{soak.most_streams:,} streams at once, {soak.kills} engine kills, {reloads} reloads, {refused} refused"
    return [
        (soak.most_streams == streams and soak.kills > 0 and reloads > 0, trouble),
        (outcomes["whole"] > requests / 2, ", ".join(f"{count:,} {name}" for name, count in outcomes.most_common())),
        (not any(outcomes[name] for name in _BAD), ", ".join(f"{outcomes[name]} {name}" for name in _BAD)),
        *audit(folder / "state" / "ledger.sqlite", soak.seen, bill, metrics_usd),
        *_level(soak.levels, streams),
        (code == 0 and "Traceback" not in log, f"Exit status {code}, {log.count('Traceback')} tracebacks in the log"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--streams", type=int, default=1000, help="held open at once, in each round")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the log and the ledger")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.keep or scratch).absolute()
        findings = uvloop.run(run(folder, options.requests, options.streams, options.seed))
    for holds, text in findings:
        print("ok    " if holds else "FAILED", text)
    sys.exit(not all(holds for holds, _ in findings))


if __name__ == "__main__":
    main()
