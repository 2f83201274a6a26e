"""The work runs in a process of its own, so that answers in flight are still written if the command is killed."""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import cast

from gateway.errors import UserError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
ABANDON = signal.SIGUSR1
ECHO_SECONDS = 0.5
"""A wrapper such as `timeout` or `uv run` may deliver one signal twice."""


def run_in_worker(work: Callable[[], bool]) -> int:
    """The exit status: 0 if `work` returns true, and else 1, or a shell's for the signal that interrupted it."""
    worker = multiprocessing.get_context("fork").Process(target=_work, args=(work,))
    first: tuple[int, float] | None = None

    def forward(number: int, _: object) -> None:
        nonlocal first
        first = first or (number, time.monotonic())
        is_insisting = number == signal.SIGINT and time.monotonic() - first[1] > ECHO_SECONDS
        with suppress(ProcessLookupError):
            os.kill(cast(int, worker.pid), ABANDON if is_insisting else signal.SIGTERM)

    worker.start()
    for number in STOP_SIGNALS:
        signal.signal(number, forward)
    worker.join()
    if worker.exitcode == 0:
        return 0
    if not first and cast(int, worker.exitcode) < 0:
        print("The run was killed. Run the same command again to go on.", file=sys.stderr)
    return 128 + first[0] if first else 1


def _work(work: Callable[[], bool]) -> None:
    os.setsid()  # out of reach of what is sent to the command's whole group
    try:
        sys.exit(0 if work() else 1)
    except UserError as error:
        sys.exit(str(error))


def is_orphaned() -> bool:
    return not _command().is_alive()


def on_interruption(stop: Callable[[], None], abandon: Callable[[], None], patience_seconds: float) -> None:
    """Once the command is gone nobody can insist, so calls in flight are then waited for only so long."""
    loop, sentinel = asyncio.get_running_loop(), _command().sentinel

    def orphaned() -> None:
        loop.remove_reader(sentinel)
        with Path(os.devnull).open("w") as nowhere:  # whoever reads the command's output is waiting for its end
            for stream in (sys.stdout, sys.stderr):
                os.dup2(nowhere.fileno(), stream.fileno())
        stop()
        loop.call_later(patience_seconds, abandon)

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stop)
    loop.add_signal_handler(ABANDON, abandon)
    loop.add_reader(sentinel, orphaned)


def _command() -> BaseProcess:
    return cast(BaseProcess, multiprocessing.parent_process())
