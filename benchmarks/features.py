"""What Stoker's features cost at a usual size and at ten times it, in front of an engine that answers at once.

CPU is for one request, or for a command's whole file. Memory is the peak, above that of an idle Stoker.
A command's figures are less those of its run on one line.
"""

import argparse
import os
import platform
import resource
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

import msgspec
import psutil

from benchmarks.features_jobs import CHAT, JOBS, Command, Requests, config, image
from benchmarks.features_upstream import SLOW_MARK
from benchmarks.overhead import SETTLE_SECONDS, markdown
from benchmarks.overhead_gateways import ROOT, Program, Running, running, write_config

T = TypeVar("T")

GROWTH = 10
LEAST_REQUESTS = 3
QUEUED_IMAGES, QUEUED_KB = 30, 20_000
QUEUE = "Queued images"


class Cost(NamedTuple):
    cpu_ms: float
    memory_mib: float


def _engine(bin_folder: Path, scratch: Path, port: int, upstream: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.features_upstream", str(port)]


def _stoker(bin_folder: Path, scratch: Path, port: int, upstream: str) -> list[str]:
    return [sys.executable, "-m", "gateway", "serve", "--config", _config_file(scratch, port, upstream)]


def _config_file(scratch: Path, port: int, upstream: str) -> str:
    return write_config(scratch / "stoker.yaml", {"server": {"port": port}, "state_dir": "state", **config(upstream)})


ENGINE, STOKER = Program("engine", _engine, "/v1/models"), Program("stoker", _stoker, "/ready")


def with_peak_mib(
    processes: Callable[[], list[psutil.Process]], work: Callable[[], T], period_seconds: float = 0.01
) -> tuple[T, float]:
    """What the work returns, and the most memory that any of these processes had meanwhile."""
    is_over = threading.Event()

    def watch() -> int:
        peak = 0
        while not is_over.wait(period_seconds):
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, *(process.memory_info().rss for process in processes()))
        return peak

    with ThreadPoolExecutor(1) as watcher:
        peak = watcher.submit(watch)
        try:
            result = work()
        finally:
            is_over.set()
    return result, peak.result() / 2**20


def post(gateway: Running, endpoint: str, body: bytes) -> tuple[int, bytes]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = opener.open(f"{gateway.url}/v1/{endpoint}", body)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.read()


def request_costs(job: Requests, upstream: str, seconds: float) -> list[Cost]:
    rng = Random(job.name)

    def send(size: int, least: int, seconds: float) -> int:
        count, deadline = 0, time.perf_counter() + seconds
        while count < least or time.perf_counter() < deadline:
            status, answer = post(gateway, job.endpoint, msgspec.json.encode(job.body(size, rng)))
            if status != 200 or job.sign.encode() not in answer:
                raise SystemExit(f"{job.name} got a wrong answer: {status} {answer[-300:]!r}")
            count += 1
        time.sleep(SETTLE_SECONDS)
        return count

    def cost(size: int) -> Cost:
        send(size, 1, 0)
        before = gateway.cpu_seconds()
        count, peak_mib = with_peak_mib(lambda: [gateway.process], lambda: send(size, LEAST_REQUESTS, seconds))
        return Cost((gateway.cpu_seconds() - before) / count * 1000, peak_mib - idle_mib)

    with running(STOKER, upstream) as gateway:
        idle_mib = gateway.resident_bytes() / 2**20
        return [cost(job.size), cost(GROWTH * job.size)]


def command_costs(job: Command, upstream: str) -> list[Cost]:
    """The command starts a Stoker of its own, whose work is counted too."""
    bare, *costs = (_run(job, lines, upstream) for lines in (1, job.size, GROWTH * job.size))
    return [Cost(each.cpu_ms - bare.cpu_ms, each.memory_mib - bare.memory_mib) for each in costs]


def _run(job: Command, lines: int, upstream: str) -> Cost:
    rng = Random(job.name)
    with tempfile.TemporaryDirectory() as scratch, (Path(scratch) / "log").open("w") as log:
        file = Path(scratch) / "lines.jsonl"
        file.write_bytes(msgspec.json.Encoder().encode_lines(job.line(number, rng) for number in range(1, lines + 1)))
        options = [*job.arguments, file, "--config", _config_file(Path(scratch), 0, upstream)]
        environment = {"HOME": scratch, "PYTHONPATH": str(ROOT)}
        before = _children_cpu_seconds()
        command = [sys.executable, "-m", "gateway", *options]
        process = psutil.Popen(command, cwd=scratch, env=environment, stdout=log, stderr=subprocess.STDOUT)
        status, peak_mib = with_peak_mib(lambda: [process, *process.children()], process.wait, period_seconds=0.2)
        if status:
            raise SystemExit(f"{job.name} failed:\n{Path(log.name).read_text()[-2000:]}")
    return Cost((_children_cpu_seconds() - before) * 1000, peak_mib)


def _children_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def queued_images(upstream: str) -> str:
    """They are all sent at once, to an engine whose one slot a slow request has just taken."""
    rng = Random(0)
    slow = image(CHAT, 1, rng, SLOW_MARK, "one-slot")
    bodies = [msgspec.json.encode(image(CHAT, QUEUED_KB, rng, model="one-slot")) for _ in range(QUEUED_IMAGES)]
    with running(STOKER, upstream) as gateway, ThreadPoolExecutor(QUEUED_IMAGES + 1) as clients:
        clients.submit(post, gateway, CHAT, msgspec.json.encode(slow))
        statuses, peak_mib = with_peak_mib(
            lambda: [gateway.process], lambda: Counter(clients.map(lambda body: post(gateway, CHAT, body)[0], bodies))
        )
    told = ", ".join(f"{count} got {status}" for status, count in sorted(statuses.items()))
    return (
        f"With {QUEUED_IMAGES} images of {QUEUED_KB // 1000} MB sent at once, Stoker took {peak_mib:.0f} MiB: {told}."
    )


def row(job: Requests | Command, usual: Cost, large: Cost) -> list[str]:
    cpu = [f"{usual.cpu_ms:,.1f}", f"{large.cpu_ms:,.1f}", f"{large.cpu_ms / usual.cpu_ms:.1f}"]
    return [job.name, f"{job.size:,}", *cpu, f"{usual.memory_mib:.0f}", f"{large.memory_mib:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows that have this in their name")
    parser.add_argument("--seconds", type=float, default=1, help="the length of each measurement of requests")
    options = parser.parse_args()
    rows = [["", "Usual size", "CPU, ms", "At ten times", "Growth", "Memory, MiB", "At ten times"]]
    with running(ENGINE) as engine:
        for job in (job for job in JOBS if options.only.lower() in job.name.lower()):
            print(job.name, file=sys.stderr)
            if isinstance(job, Command):
                rows.append(row(job, *command_costs(job, engine.url)))
            else:
                rows.append(row(job, *request_costs(job, engine.url, options.seconds)))
        print(markdown(rows))
        if options.only.lower() in QUEUE.lower():
            print(f"\n{queued_images(engine.url)}")
    print(f"\n{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}.")


if __name__ == "__main__":
    main()
