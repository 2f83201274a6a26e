"""`stoker feedback`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import msgspec

from gateway.commands.remote import NotRunning, Refused, ask
from gateway.commands.settings import config_path, load_for_ledger
from gateway.commands.stored import announce_ledger
from gateway.config.model import Config
from gateway.failures import Failure
from gateway.ledger.amendments import LATEST, FeedbackReceipt, FeedbackRequest, judge
from gateway.ledger.database import Database


def run(accepted: bool, name: str | None, whole: bool, given: Path | None, port: int | None) -> None:
    config = load_for_ledger(config_path(given), port)
    announce_ledger(config)
    as_conversation = FeedbackRequest(accepted, session=name or LATEST)
    try:
        receipt = _send(config, as_conversation if whole else FeedbackRequest(accepted, id=name or LATEST))
    except Refused:
        if whole or name is None:
            raise
        receipt = _send(config, as_conversation)
    judged, kept = receipt.requests, len(receipt.outranked)
    what = f"request {judged[0]}" if len(judged) == 1 else f"a conversation of {len(judged):,} requests"
    if kept == len(judged):
        print(f"Nothing changed: earlier feedback on {what} outranks this.")
    else:
        exception = f", except {kept:,} whose earlier feedback outranks this" if kept else ""
        print(f"{'Accepted' if accepted else 'Rejected'} {what}{exception}.")


def _send(config: Config, feedback_request: FeedbackRequest) -> FeedbackReceipt:
    try:
        answer = ask(config, "/v1/feedback", msgspec.json.encode(feedback_request))
    except NotRunning:  # it will learn from the ledger when it starts
        try:
            with closing(Database(config)) as database, database.transaction(exclusive=True) as connection:
                return FeedbackReceipt.of(feedback_request, judge(connection, feedback_request, None, None, "command"))
        except Failure as failure:
            raise Refused(failure.message) from None
    return msgspec.json.decode(answer, type=FeedbackReceipt)
