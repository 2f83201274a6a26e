"""What is kept only to make reports quick must always agree with the records."""

import hashlib
import random
import sqlite3
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import select

from gateway.config.model import RetentionConfig
from gateway.config.starter import starter_config
from gateway.ledger import conversations, packing, summaries
from gateway.ledger.amendments import amend_one
from gateway.ledger.database import Database
from gateway.ledger.journal import Journal
from gateway.ledger.record import AgreementRecord, AttemptRecord, CacheRecord, DeferrableRecord, Feedback, Record
from gateway.ledger.retention import prune
from gateway.ledger.tables import RequestRow, requests
from gateway.ledger.tally import entries, regrouped
from gateway.ledger.totals import DAY_SECONDS, busiest_tasks, grouped
from tests.support.released import FORMAT_1

LABELS = [["backend", "route", "shape", "miss_cause", "local"], ["task"], ["key"], ["route", "task"]]


def opened(folder):
    return closing(Database(starter_config(None).model_copy(update={"state_dir": folder})))


def stored(connection):
    return [packing.unpack(each) for each in connection.scalars(select(requests.c.record).order_by(requests.c.at))]


def some_record(number, rng):
    at = time.time() - rng.uniform(0, rng.choice([1, 40])) * DAY_SECONDS
    record = Record(f"r{number}", at, "chat/completions", rng.choice("ab"), status="ok", shape="chat")
    record.route, record.task, record.session = rng.choice("xy"), rng.choice("tuv"), f"s{rng.randrange(60)}"
    for backend in rng.sample(["small", "big"], rng.choice([0, 1, 1, 2])):
        cache = CacheRecord(rng.choice([None, "expired"]))
        record.add(AttemptRecord(backend, "m", backend == "small", 0, "", cost_usd=rng.randrange(9), cache=cache))
    if rng.random() < 0.2:
        record.take_feedback(Feedback(rng.random() < 0.5))
    return record


@pytest.fixture
async def connection(tmp_path, monkeypatch):
    """Its records came in no order, some were judged afterwards, and the latest changes are not yet summarized."""
    monkeypatch.setattr(summaries, "MAX_UNSUMMARIZED_ROWS", 100)
    rng = random.Random(0)
    with opened(tmp_path) as database:
        journal = Journal(database)
        for number in range(300):
            journal.add(some_record(number, rng), {})
            if number % 50 == 49:
                await journal.flush()
        with database.transaction(exclusive=True) as connection:
            for number in rng.choices(range(300), k=30):
                amend_one(connection, f"r{number}", lambda it: it.take_feedback(Feedback(rng.random() < 0.5)), "me")
            yield connection


@pytest.mark.parametrize("key", [None, "a"])
def test_any_range_of_the_totals_is_the_sum_of_its_records(connection, key):
    records = [record for record in stored(connection) if key in (None, record.key)]
    asked = [(by, None) for by in LABELS] + [(["backend"], step) for step in (300, 1800, 4 * 3600, 7 * DAY_SECONDS)]
    for days in (0.1, 2.3, 21.7, 50):
        since = (time.time() - days * DAY_SECONDS) // 300 * 300
        for by, step in asked:
            expected = regrouped(
                (((record.at // step * step,) if step else ()) + tuple(getattr(part, name) for name in by), tally)
                for record in records
                for part, tally in entries(record)
                if record.at >= since
            )
            assert dict(grouped(connection, by, since, key, step)) == expected, (days, by, step)


def test_the_database_finds_the_busiest_tasks_and_adds_up_the_others_as_one(connection):
    by_task = {task: tally for (task,), tally in grouped(connection, ["task"], 0, None)}
    busiest, *others = sorted(by_task, key=lambda task: (-by_task[task].attempts, task))
    assert busiest_tasks(connection, [0], 1) == [busiest]
    found = {task: tally.requests for (task,), tally in grouped(connection, ["task"], 0, None, named_tasks=[busiest])}
    assert found == {busiest: by_task[busiest].requests, "other": sum(by_task[task].requests for task in others)}


async def test_agreement_and_deferral_reach_the_summaries_by_route(tmp_path):
    record = Record("r", time.time(), "chat/completions", "a", route="x", status="ok")
    record.add(AttemptRecord("small", "m", True, 0, "", cost_usd=1))
    record.agreement = AgreementRecord("big", "audited", "", audit_chance=0.25, matched=True)
    record.deferrable = DeferrableRecord(tokens=900, usd=0.5)
    [(_, tally)] = entries(record)
    with opened(tmp_path) as database:
        journal = Journal(database)
        journal.add(record, {})
        await journal.flush()
        with database.transaction(exclusive=True) as connection:
            summaries.catch_up(connection)
            found = [grouped(connection, ["route"], 0, key) for key in (None, "a")]
    assert (tally.audit_weight, tally.deferrable_tokens) == (3, 900)
    assert found == [[(("x",), tally)]] * 2


def conversations_of(records):
    requests_by_name = defaultdict(list)
    for record in records:
        if record.attempts:
            requests_by_name[record.conversation_key].append(record)
    judged = [
        (verdicts[-1] == "accepted", sum(each.cost_usd for each in steps))
        for steps in requests_by_name.values()
        if (verdicts := [each.verdict for each in steps if each.verdict])
    ]
    return len(requests_by_name), len(judged), *map(sum, zip(*judged, strict=True))


@pytest.mark.parametrize("most_records", [1000, 200])
def test_conversations_count_by_their_kept_requests_in_the_range(connection, most_records):
    while prune(connection, RetentionConfig(max_records=most_records)):
        pass
    for days, key in [(0.5, None), (9, "a"), (50, None)]:
        since = time.time() - days * DAY_SECONDS
        records = [each for each in stored(connection) if each.at >= since and key in (None, each.key)]
        assert conversations.counted(connection, since, key) == conversations_of(records)


def test_a_row_has_its_tables_columns_in_order():
    assert list(RequestRow._fields) == requests.c.keys()


def test_the_dictionary_that_stored_records_need_has_not_changed():
    dictionary = Path(packing.__file__).with_name("dictionary.bin").read_bytes()
    assert hashlib.sha256(dictionary).hexdigest()[:16] == "f13aa9551af06f47"


def test_an_upgrade_that_is_interrupted_leaves_the_ledger_as_it_was(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as old:
        old.executescript((FORMAT_1 / "sqlite.sql").read_text())
        before, (count,) = list(old.iterdump()), old.execute("SELECT count(*) FROM requests").fetchone()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(summaries, "summarize", interrupt)  # its last step
            opened(tmp_path)
        assert list(old.iterdump()) == before
    with opened(tmp_path) as database, database.transaction() as connection:
        assert len(stored(connection)) == count
