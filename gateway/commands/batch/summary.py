"""What a run says at its end."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import select

from gateway.commands.batch.accuracy import accuracy, labels_by_backend
from gateway.commands.batch.inputs import Input
from gateway.commands.batch.output import Output
from gateway.commands.tables import counted, dollars
from gateway.config.model import Config
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.packing import unpack
from gateway.ledger.record import Record
from gateway.ledger.tables import requests
from gateway.policy import Policy

FAILURES_SHOWN = 5


class Ending(NamedTuple):
    spent_usd: float = 0.0
    stopped_because: str | None = None


def summary(ending: Ending, source: Input, output: Output, policy: Policy, task: str | None) -> Iterator[str]:
    answers = [each.notes for each in output.stored.values() if each.is_answered]
    failed = [each for each in source.entries if each in output.stored and not output.has_answer(each)]
    counts = {
        "of them rejected by a check": sum(each.verdict == "rejected" for each in answers),
        "of them cut off by a token limit": sum(each.is_cut for each in answers),
        "failed": len(failed),
        "still to do": len(source.entries) - len(output.stored),
    }
    rest = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    yield f"{output.path}: {len(answers):,} of {counted(len(source.entries), 'line')} answered{rest}."
    for custom_id in failed[:FAILURES_SHOWN]:
        error = output.stored[custom_id].error
        message = "".join(each if each.isprintable() else " " for each in (error.message if error else "it failed"))
        yield f"  line {source.entries[custom_id].number} ({custom_id!r}): {message[:300]}"

    yield f"Spent {exact_dollars(ending.spent_usd)} in this run.{_in_all(output, ending)}"
    if whole := [each for each in answers if each.verdict or not each.is_cut]:
        routes = {entry.route for entry in source.entries.values()}
        yield from accuracy(whole, labels_by_backend(_trials(policy.config), task, routes, policy))
    if len(whole) < len(answers):
        cut = counted(len(answers) - len(whole), "answer that was", "answers that were")
        yield f"No estimate of accuracy covers the {cut} cut off."

    if len(answers) < len(source.entries):
        if ending.stopped_because:
            yield f"Stopped. {ending.stopped_because}"
        if output.kept:
            kept = counted(output.kept, "more answer is", "more answers are")
            yield f"{kept} safe in a file beside it, which the next run will read."
        if output.lost:
            yield f"{counted(output.lost, 'answer')} could not be stored anywhere, and will have to be asked for again."
        yield "Run the same command again to do the rest. No stored answer is paid for twice."


def exact_dollars(usd: float) -> str:
    return f"${usd:,.4f}" if usd >= 0.01 else dollars(usd)


def _in_all(output: Output, ending: Ending) -> str:
    usd = sum(each.notes.cost_usd for each in output.stored.values())
    return f" With earlier runs, these lines cost {exact_dollars(usd)}." if usd > ending.spent_usd + 1e-9 else ""


def _trials(config: Config) -> Iterator[Record]:
    """The answers that `stoker eval` has labelled."""
    try:
        with closing(Database(config)) as database, database.transaction() as connection:
            for stored in connection.scalars(select(requests.c.record).where(requests.c.example.is_not(None))):
                yield unpack(stored)
    except DatabaseError:  # the batch's work is done, and only this estimate suffers
        return
