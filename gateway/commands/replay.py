"""`stoker replay`."""

from __future__ import annotations

from pathlib import Path

from sqlalchemy import func, select

from gateway.commands.progress import with_progress
from gateway.commands.settings import config_path, load_for_ledger
from gateway.commands.stored import reading_ledger
from gateway.commands.tables import counted, dollars, percent, print_json, print_table
from gateway.ledger.database import location
from gateway.ledger.packing import unpack
from gateway.ledger.tables import requests
from gateway.ledger.totals import start_of
from gateway.policy import Policy
from gateway.views.replay import Replayer


def run(given: Path | None, days: float | None, as_json: bool) -> None:
    config = load_for_ledger(config_path(given))
    is_recent = requests.c.at >= start_of(days)
    query = select(requests.c.record).where(is_recent).order_by(requests.c.at)
    with reading_ledger(config) as connection:
        total = connection.scalar(select(func.count()).select_from(requests).where(is_recent))
        stored = connection.scalars(query, execution_options={"yield_per": 1000})
        replay = Replayer(Policy(config)).run(map(unpack, with_progress(stored, total, "request")))
    if as_json:
        return print_json(replay)
    if not replay.requests:
        return print(f"The ledger {location(config)} has no finished requests to replay.")
    sides, count = (replay.recorded, replay.estimated), replay.requests
    print(f"Of {counted(count, 'request')}, {replay.moved:,} would have gone first to another backend.\n")
    rows = [
        ["spend", *(dollars(side.cost_usd) for side in sides)],
        ["expected acceptance", *(percent(side.accepted / count) for side in sides)],
        ["per accepted result", *(dollars(side.cost_usd / side.accepted if side.accepted else None) for side in sides)],
        ["no backend could serve", *(f"{side.unserved:,}" for side in sides)],
    ]
    for name in {**replay.recorded.answers, **replay.estimated.answers}:
        rows.append([f"answered by {name}", *(percent(side.answers.get(name, 0) / count) for side in sides)])
    print_table(["", "recorded", "this policy"], rows)
    if replay.unfinished:
        print(f"Left out: {replay.unfinished:,} more that failed or were cancelled.")
    if replay.unknown_votes:
        print(
            f"This policy's voters never saw {replay.unknown_votes:,} of them, so those count as the reference's alone."
            " `stoker eval` shows what voting would save."
        )
    if replay.accepted_by_vote:
        print(
            f"{counted(replay.accepted_by_vote, 'counts', 'count')} as accepted"
            " only because models agreed, or the reference answered."
        )
    if replay.without_verdicts:
        print(f"No verdicts on {', '.join(replay.without_verdicts)}: acceptance there is only its prior.")
    return None
