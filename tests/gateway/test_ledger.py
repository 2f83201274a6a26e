import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydantic import SecretStr
from sqlalchemy import create_engine, func, select

from gateway.config.model import RetentionConfig
from gateway.config.starter import starter_config
from gateway.ledger.database import Database, DatabaseError, upgrade
from gateway.ledger.journal import STEP_RECORDS, Journal
from gateway.ledger.record import AttemptRecord, Record
from gateway.ledger.retention import prune
from gateway.ledger.tables import metadata, requests, spending, totals
from gateway.views.report import report


@pytest.fixture
def database(tmp_path):
    database = Database(starter_config(None).model_copy(update={"state_dir": tmp_path}))
    yield database
    database.close()


def test_the_migrations_make_todays_tables():
    with create_engine("sqlite://").begin() as connection:
        upgrade(connection, None)
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


async def test_a_commit_whose_acknowledgement_was_lost_is_not_counted_twice(database, monkeypatch):
    journal, write = Journal(database), database.write

    async def write_then_fail(work):
        await write(work)
        raise DatabaseError("the connection broke")

    journal.add(Record("first", 0, "chat/completions"), {})
    journal.charge(1, "", 2.0, None)
    with monkeypatch.context() as patch, pytest.raises(DatabaseError):
        patch.setattr(database, "write", write_then_fail)
        await journal.flush()
    journal.add(Record("second", 0, "chat/completions"), {})
    await journal.flush()

    with database.transaction() as connection:
        assert connection.scalar(select(func.count()).select_from(requests)) == 2
        assert connection.scalar(select(spending.c.usd)) == 2.0


async def test_a_record_is_found_before_it_is_stored(database):
    journal = Journal(database)
    records = [Record(f"r{number}", number, "chat/completions") for number in range(STEP_RECORDS + 1)]
    for record in records:
        journal.add(record, {})
    assert [await journal.find(record.id) for record in records] == records


async def test_in_an_outage_the_latest_records_wait_and_the_oldest_are_dropped(database, monkeypatch):
    async def fail(_):
        raise DatabaseError("the disk is full")

    journal = Journal(database)
    monkeypatch.setattr("gateway.ledger.journal.MAX_WAITING_RECORDS", 20)
    journal.add(Record("first", 0, "chat/completions"), {})
    with monkeypatch.context() as patch, pytest.raises(DatabaseError):
        patch.setattr(database, "write", fail)
        await journal.flush()
    for number in range(1, 51):
        journal.add(Record(f"r{number}", number, "chat/completions"), {})
    assert (journal.waiting_records, journal.dropped_records) == (21, 30)

    await journal.flush()
    with database.transaction() as connection:
        assert list(connection.scalars(select(requests.c.at).order_by(requests.c.at))) == [0, *range(31, 51)]
        assert report(connection).total.requests == 21


async def test_a_batch_that_the_database_refuses_is_kept_and_none_of_it_is_stored(database):
    journal = Journal(database)
    journal.add(Record("first", 0, "chat/completions"), {})
    with database.transaction(exclusive=True) as connection:
        connection.exec_driver_sql("ALTER TABLE unsummarized RENAME TO elsewhere")
    with pytest.raises(DatabaseError, match="no such table"):
        await journal.flush()
    with database.transaction(exclusive=True) as connection:
        assert connection.scalar(select(func.count()).select_from(requests)) == 0
        connection.exec_driver_sql("ALTER TABLE elsewhere RENAME TO unsummarized")

    await journal.flush()
    with database.transaction() as connection:
        assert report(connection).total.requests == 1


async def test_retention_bounds_the_records_and_keeps_every_total(database):
    journal, now = Journal(database), time.time()
    for number in range(600):
        record = Record(
            f"r{number}", now - number * 600 - 8 * 86400 * (number >= 100), "chat/completions", task=f"task-{number}"
        )
        record.add(AttemptRecord("big", "m", False, 0, "", cost_usd=number))
        journal.add(record, {})
    await journal.flush()

    with database.transaction(exclusive=True) as connection:
        before = report(connection).total
        while prune(connection, RetentionConfig(keep=86400, max_records=100)):
            pass
        assert list(connection.scalars(select(requests.c.id).order_by(requests.c.at.desc()))) == [
            f"r{n}" for n in range(100)
        ]
        after = report(connection)
        assert (after.total, "other" in after.by["task"]) == (before, True)
        assert connection.scalar(select(func.count(totals.c.at.distinct()))) <= 2 * 144 + 4


@pytest.mark.parametrize("rest", ["me:top@secret@127.0.0.1/db", "me:top@secret/x@127.0.0.1/db", "me:secret/db"])
def test_a_database_url_that_would_be_misread_is_refused_without_showing_the_password(tmp_path, rest):
    settings = {"state_dir": tmp_path, "database": SecretStr(f"postgresql://{rest}")}
    with pytest.raises(DatabaseError, match="USER:PASSWORD@HOST") as refusal:
        Database(starter_config(None).model_copy(update=settings))
    assert "secret" not in str(refusal.value)
