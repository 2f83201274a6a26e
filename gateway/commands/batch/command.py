"""`stoker batch`, from checking the input to the summary."""

from __future__ import annotations

import asyncio
import gc
import logging
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, combinations
from pathlib import Path

import uvloop

from gateway.commands.batch.forecast import forecast
from gateway.commands.batch.inputs import Input
from gateway.commands.batch.lock import LockFile, locking
from gateway.commands.batch.output import Output
from gateway.commands.batch.pace import Pace
from gateway.commands.batch.results import Result
from gateway.commands.batch.sender import Sender
from gateway.commands.batch.summary import Ending, summary
from gateway.commands.batch.training import check_replaceable, write_training
from gateway.commands.batch.worker import is_orphaned, on_interruption, run_in_worker
from gateway.commands.progress import progress_bar
from gateway.commands.running import running_stoker
from gateway.commands.settings import load_for_ledger
from gateway.commands.tables import counted, dollars
from gateway.errors import UserError
from gateway.failures import Failure
from gateway.pipeline.request import label
from gateway.policy import Policy

SYNC_SECONDS = 1.0


@dataclass(frozen=True)
class Job:
    file: Path
    out: Path
    config: Path | None
    task: str | None
    training: Path | None


def run(job: Job) -> int:
    """The exit status."""
    _check_options(job)
    with locking(job.out) as lock:
        return run_in_worker(partial(_work, job, lock))


def _work(job: Job, lock: LockFile) -> bool:
    """Whether every line has its answer."""
    policy = Policy(load_for_ledger(job.config))
    source = Input(job.file, policy)
    if job.training:
        check_replaceable(job.training, source)
    lock.wait_for_earlier_worker()
    if is_orphaned():
        return False
    with closing(Output(job.out, source.entries, lock)) as output:
        ending = Ending() if output.is_complete else uvloop.run(_send(job, policy, source, output))
        if is_orphaned():
            output.sync()
            return False
        try:
            output.tidy()
            if job.training:
                written = write_training(job.training, source, output)
                print(f"Wrote {counted(written, 'training example')} to {job.training}.")
        finally:
            print(*summary(ending, source, output, policy, job.task), sep="\n")
        return output.is_complete


async def _send(job: Job, policy: Policy, source: Input, output: Output) -> Ending:
    pending = [custom_id for custom_id in source.entries if not output.has_answer(custom_id)]
    failed = {custom_id for custom_id in pending if custom_id in output.stored}
    total, done = len(source.entries), len(source.entries) - len(pending)
    if done:
        print(f"Resuming: {job.out} already has answers to {done:,} of the {total:,} lines.")
    logging.getLogger("gateway.pipeline").setLevel(logging.ERROR)  # the summary tells of the failures that last
    async with running_stoker(job.config) as stoker:
        expected = await forecast(stoker, policy, source, pending, job.task)
        print(expected.text, flush=True)
        with progress_bar(total, "line", done) as bar:

            def store(result: Result) -> None:
                output.add(result)
                if output.write_error:
                    sender.stop(f"Cannot write {job.out}: {output.write_error}.")
                expected_usd = sender.spent_usd * len(pending) / (bar.n + 1 - done)
                bar.set_postfix_str(f"{dollars(sender.spent_usd)} of about {dollars(expected_usd)}", refresh=False)
                bar.update()

            def interrupt() -> None:
                if not sender.stopped_because:
                    bar.write("Finishing the calls in flight. Press Ctrl-C again to abandon them.", sys.stderr)
                sender.stop("Interrupted.")

            sender = Sender(stoker, job.task, Pace(expected.backends, stoker.most_at_once), store)
            on_interruption(interrupt, sender.abandon, policy.config.server.drain)
            syncing = asyncio.create_task(_keep_synced(output))
            gc.freeze()
            # Lines that failed before come last, so that they cannot keep the others from their turn.
            await sender.run(chain(source.requests(set(pending) - failed), source.requests(failed) if failed else ()))
            syncing.cancel()
    return Ending(sender.spent_usd, sender.stopped_because)


async def _keep_synced(output: Output) -> None:
    while True:
        await asyncio.sleep(SYNC_SECONDS)
        with suppress(OSError):  # the next write will say so
            await asyncio.to_thread(output.sync)


def _check_options(job: Job) -> None:
    try:
        label(job.task, "--task")
    except Failure as failure:
        raise UserError(failure.message) from None
    written = {"--out": job.out} | ({"--training": job.training} if job.training else {})
    for option, path in written.items():
        if path.exists() and not path.is_file():
            raise UserError(f"{option} must be a regular file, and {path} is not.")
    for (name, path), (option, other) in combinations(({"the input": job.file} | written).items(), 2):
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise UserError(f"{option} is the same file as {name}. Give another.")
