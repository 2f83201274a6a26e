"""How long the commands and the page take on a ledger of a million records: `python -m benchmarks.ledger`."""

import argparse
import asyncio
import json
import os
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.ledger_records import KEYS, STRETCH_DAYS, STRETCHES, fill, fill_format_1, secret_of, served
from gateway.config.reader import read_config
from gateway.ledger.database import Database, default_path
from tests.support.gateways import STOKER, Gateway, InProcess

SHARE_REPLAYED = SHARE_UPGRADED = 0.03
CALLS = [
    *(f"{page}?days={days}" for page in ("report", "history") for days in (1, 7, 30)),
    "report",
    "requests",
    "requests?key=key-40&task=task-40",
    "requests?status=cancelled",
    "requests?miss_cause=expired&backend=claude",
]


def cpu_seconds(server):
    """Of this process, the commands that it has run, and a server."""
    return sum(os.times()[:4]) + (sum(psutil.Process(server.process.pid).cpu_times()[:2]) if server else 0)


@contextmanager
def timed(name, server=None, records=None):
    began, cpu_began = time.perf_counter(), cpu_seconds(server)
    yield
    seconds, cpu = time.perf_counter() - began, cpu_seconds(server) - cpu_began
    rate = f"{records / seconds:,.0f}" if records else ""
    print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {rate} |", flush=True)


def evict(ledger):
    """From the operating system's cache, so that the next reading is from the disk."""
    with ledger.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(gateway, *arguments):
    done = gateway.command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def time_commands(small, large, ledger, records):
    run(small, "report")  # so that Python has compiled it all
    with timed("`stoker --version`"):
        subprocess.run([STOKER, "--version"], capture_output=True, check=True)
    for command in ("check", "report"):
        with timed(f"`stoker {command}`, on a small ledger"):
            run(small, command)
    evict(ledger)
    with timed("`stoker report`"):
        run(large, "report")
    replayed, days = round(records * SHARE_REPLAYED), STRETCHES * STRETCH_DAYS * SHARE_REPLAYED
    with timed(f"`stoker replay` of the last {replayed:,}", records=replayed):
        replay = json.loads(run(large, "replay", "--json", "--days", str(days)))
    assert replay["requests"] + replay["unfinished"] > 0.95 * replayed


def time_server(large, ledger):
    evict(ledger)
    began = time.perf_counter()
    with InProcess(large.folder, large.config) as server:
        cpu = sum(psutil.Process(server.process.pid).cpu_times()[:2])
        print(f"| `stoker serve`, until it is ready | {time.perf_counter() - began:.2f} | {cpu:.2f} | |")
        asked = [(call, "admin") for call in CALLS] + [(call, KEYS[0]) for call in ("report?days=30", "history?days=7")]
        for call, key in asked:
            evict(ledger)
            with timed(f"`/stoker/{call}`{'' if key == 'admin' else ', for the busiest key'}", server):
                assert server.request(f"/stoker/{call}", key=secret_of(key)).status == 200


def time_upgrade(old, originals, records):
    config = read_config(old.path, {})
    config.state_dir.mkdir()
    fill_format_1(default_path(config), originals, records)
    with timed(f"Upgrading {records:,} from format 1", records=records), closing(Database(config)):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    records = parser.parse_args().records
    with tempfile.TemporaryDirectory() as folder:
        settings, originals = served(Path(folder, "small"))
        small, large, old = (Gateway(Path(folder, name), settings) for name in ("small", "large", "old"))
        config = read_config(large.path, {})
        print("| | Seconds | CPU seconds | Records a second |\n|---|--:|--:|--:|")
        with timed(f"Building {records:,} records", records=records):
            asyncio.run(fill(config, originals, records))
        ledger = default_path(config)
        record_bytes = ledger.stat().st_size / records
        time_commands(small, large, ledger, records)
        time_server(large, ledger)
        time_upgrade(old, originals, round(records * SHARE_UPGRADED))
        print(f"\nA record takes {record_bytes:,.0f} bytes, with its share of every index and total.")


if __name__ == "__main__":
    main()
